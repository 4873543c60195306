"""The transformers backend: the model's own forward and `generate`, for any architecture.

A prompt enters as token ids beyond the vocabulary, which a hook on the embedding replaces by its
vectors. The model then scales and positions them as it does any token. A prefix enters as a cache.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import Cache, DynamicCache, EncoderDecoderCache, GenerationConfig

from promptrig.errors import UserError
from promptrig.extensions import Method
from promptrig.models.base import (
    RECURRENT,
    Layer,
    Network,
    Stack,
    States,
    Steering,
    Tokens,
    TunedModel,
    to_device,
)
from promptrig.specs import Decoding, ModelSpec

Positions = NDArray[np.int64]
# On a CPU, one more pass through the model costs about as much as this many tokens.
TOKENS_PER_PASS = 256


class TransformersStack(Stack):
    def __init__(self, module: Any, side: str) -> None:
        # T5Gemma 2's encoder also holds a vision tower.
        module = getattr(module, "text_model", module)
        config = module.config
        if getattr(config, "is_heterogeneous", False):  # Only a prefix needs the layers to agree.
            config = config.per_layer_config[0]
        self.module = module
        lists = [each for each in module.modules() if isinstance(each, nn.ModuleList)]
        blocks = max(lists, key=lambda each: sum(weight.numel() for weight in each.parameters()))
        self.layers = [Layer(block) for block in blocks]
        query_heads = _setting(config, f"{side}_attention_heads", "num_attention_heads") or 1
        self.heads = _setting(config, "num_key_value_heads") or query_heads
        self.head_size = _setting(config, "head_dim", "d_kv") or config.hidden_size // query_heads


def _setting(config: Any, *names: str) -> int:
    """Architectures have different names for the same size. 0 if the config has none of these."""
    return next((value for name in names if (value := getattr(config, name, None))), 0)


def network_of(backbone: Any) -> Network:
    # ModernBERT calls its output head the decoder.
    is_head = backbone.get_decoder() is backbone.get_output_embeddings()
    decoder = TransformersStack(
        backbone.base_model if is_head else backbone.get_decoder(), "decoder"
    )
    if not backbone.config.is_encoder_decoder:
        return Network(backbone, None, decoder)
    return Network(backbone, TransformersStack(backbone.get_encoder(), "encoder"), decoder)


def compile_feed_forward(network: Network) -> None:
    for stack in filter(None, (network.encoder, network.decoder)):
        for layer in stack.layers:
            getattr(layer.module, "mlp", layer.module).compile(dynamic=True)


@contextmanager
def checkpointed(
    model: TunedModel, fresh_cache: Callable[[], Any] = lambda: None
) -> Iterator[None]:
    """Gradient checkpointing of each layer, if the model asks for it.

    transformers' own needs dropout on, and drops the cache that holds a prefix. A layer adds to its
    cache, so here each of its two passes gets a fresh one.
    """

    def run(forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        def renewed(value: Any) -> Any:
            return fresh_cache() if isinstance(value, Cache) else value

        return forward(*map(renewed, arguments), **{k: renewed(v) for k, v in options.items()})

    stacks = filter(None, (model.network.encoder, model.network.decoder))
    wanted = model.gradient_checkpointing and torch.is_grad_enabled()
    modules = [layer.module for stack in stacks for layer in stack.layers if wanted]
    for module in modules:
        module.forward = partial(checkpoint, run, module.forward, use_reentrant=False)
    try:
        yield
    finally:
        for module in modules:
            del module.forward


@contextmanager
def logits_at(network: Network, places: Positions) -> Iterator[list[Tensor]]:
    """The output head is a model's largest matrix, so it sees only these places of a batch.

    It gives all that the head would have seen.
    """
    head, seen = network.model.get_output_embeddings(), []

    def labelled(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        seen.append(inputs[0])
        return inputs[0].flatten(0, 1).index_select(0, to_device(places, inputs[0].device))

    with head.register_forward_pre_hook(labelled):
        yield seen


def causal_states(
    embedded: Tensor,
    hidden: Tensor,
    sources: Sequence[Positions],
    targets: Sequence[Positions],
    prompt_length: int,
) -> States:
    """From a decoder-only model's states [N, D], and each example's places in them."""
    (source, source_mask), (target, target_mask) = (
        padded(rows, embedded.device) for rows in (sources, targets)
    )
    # The prompt is what SPC predicts, so it is no part of the source.
    source_mask[:, :prompt_length] = 0
    # Unlike indexing, this sums a repeated row's gradient in a fixed order.
    parts = ((source, embedded), (target, embedded), (target, hidden))
    x, p, y = (nn.functional.embedding(rows, states).float() for rows, states in parts)
    return States(x, p, y, source_mask, target_mask)


def padded(rows: Sequence[Any], device: torch.device, left: bool = False) -> tuple[Tensor, Tensor]:
    """Rows of integers and their mask, [batch, longest] each."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    mask = mask[:, ::-1] if left else mask
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return to_device(ids, device), to_device(mask.astype(np.int64), device)


def _by_length(rows: list[int], lengths: Sequence[int]) -> list[list[int]]:
    """Split the rows into shorter and longer ones, while the padding saved pays for a pass."""
    order = sorted(rows, key=lambda row: lengths[row])
    longest = lengths[order[-1]]
    saved, cut = max((n * (longest - lengths[row]), n) for n, row in enumerate(order, 1))
    if saved <= TOKENS_PER_PASS:
        return [rows]
    return _by_length(order[cut:], lengths) + _by_length(order[:cut], lengths)


class TransformersModel(TunedModel):
    def __init__(self, backbone: Any, spec: ModelSpec, method: Method) -> None:
        super().__init__(backbone, spec, method)
        if self._encoder_virtual > self._encoder_prompt_length:
            raise UserError("An encoder prefix needs the packed backend of BART or T5.")
        stacks = filter(None, (self.network.encoder, self.network.decoder))
        self._first_prompt_id = max(len(stack.token_embedding.weight) for stack in stacks)

    def view(self, backbone: Any) -> Network:
        return network_of(backbone)

    def passes(self, sources: Sequence[Tokens]) -> list[list[int]]:
        # A GPU pays more for each launch than for padding.
        if self.device.type != "cpu":
            return super().passes(sources)
        return _by_length(list(range(len(sources))), [len(each) for each in sources])

    def teacher_force(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens], states: bool = False
    ) -> tuple[Tensor, States | None]:
        with self.autocast():
            encoder, decoder = self.method()
        source_prompt, target_prompt = self._prompt_ids(encoder, decoder)
        # What the decoder reads before its first label: a start token, or else the source.
        starts = [self.start_tokens[:1]] * len(sources) if self.network.encoder else sources
        rows = [
            np.concatenate([target_prompt, start, target[:-1]])
            for start, target in zip(starts, targets, strict=True)
        ]
        ids, mask = padded(rows, self.device)
        inputs = self._decoder_inputs(
            ids, nn.functional.pad(mask, (decoder.prefix_length, 0), value=1)
        )
        if self.network.encoder:
            inputs |= self._encoder_inputs(sources, source_prompt)
        places = [n * ids.shape[1] + np.arange(len(row)) for n, row in enumerate(rows)]
        labelled = [row[-len(target) :] for row, target in zip(places, targets, strict=True)]
        cache = partial(self._prefix_cache, decoder, len(rows))
        with (
            self.autocast(),
            self._prompts(encoder, decoder),
            logits_at(self.network, np.concatenate(labelled)) as read_by_head,
            checkpointed(self, cache),
        ):
            inputs |= {"cache": cache()} if decoder.prefix_length else {}
            output = self.backbone(
                **inputs, use_cache=bool(decoder.prefix_length), output_hidden_states=states
            )
        if not states:
            return output.logits, None
        if self.network.encoder:
            source, target = output.encoder_hidden_states, output.decoder_hidden_states
            # Some encoders pad their input to a whole number of blocks.
            x = source[0][:, : inputs["attention_mask"].shape[1]].float()
            p, y = target[0].float(), target[-1].float()
            return output.logits, States(x, p, y, inputs["attention_mask"], mask)
        first, last = output.hidden_states[0], output.hidden_states[-1]
        if not first.shape == last.shape == (*ids.shape, self.network.width):
            # Some models carry several streams between their layers.
            with self._prompts(encoder, decoder):
                first, last = self.network.decoder.token_embedding(ids), read_by_head[0]
        first, last = first.flatten(0, 1), last.flatten(0, 1)
        read = [row[: len(row) - len(t) + 1] for row, t in zip(places, targets, strict=True)]
        return output.logits, causal_states(first, last, read, labelled, decoder.prompt_length)

    @torch.no_grad()
    def search(self, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
        self.check_target_fits(decoding.max_new_tokens)
        with self.autocast():
            encoder, decoder = self.method()
        # Padding between a prefix and a source would count towards a sliding window.
        reads_padding = decoder.prefix_length or self.backbone.config.model_type in RECURRENT
        if reads_padding and not self.network.encoder and len(set(map(len, sources))) > 1:
            return [self.search([source], decoding)[0] for source in sources]
        source_prompt, target_prompt = self._prompt_ids(encoder, decoder)
        start, *forced = self.start_tokens or (None,)
        starts = [[start]] * len(sources) if self.network.encoder else sources
        rows = [np.concatenate([target_prompt, each]) for each in starts]
        ids, mask = padded(rows, self.device, left=True)
        # `generate` skips as many of the first tokens as the cache holds.
        ids, mask = (
            nn.functional.pad(each, (decoder.prefix_length, 0), value=1) for each in (ids, mask)
        )
        inputs = self._decoder_inputs(ids, mask)
        settings = decoding.model_dump(include=set(Decoding.model_fields)) | {
            "max_new_tokens": max(decoding.max_new_tokens, len(forced) + 1),
            "do_sample": False,
            "use_cache": self.network.can_cache or bool(decoder.prefix_length),
            "early_stopping": decoding.num_beams > 1,
            "eos_token_id": list(self.end_tokens),
            "pad_token_id": self.end_tokens[0],
        }
        if self.network.encoder:
            inputs |= self._encoder_inputs(sources, source_prompt)
            # Or else `generate` would put its start token before the virtual tokens.
            settings["decoder_start_token_id"] = int(ids[0, 0])
        if forced:
            inputs["logits_processor"] = [_ForcedStart(ids.shape[1], forced[0])]
        # The backbone's own settings would fill in whatever these leave unset.
        own = self.backbone.generation_config
        self.backbone.generation_config = GenerationConfig(**settings)
        try:
            with self.autocast(), self._prompts(encoder, decoder):
                if decoder.prefix_length:
                    inputs["cache"] = self._prefix_cache(decoder, len(ids) * decoding.num_beams)
                outputs = self.backbone.generate(**inputs)[:, ids.shape[1] + len(forced) :]
        finally:
            self.backbone.generation_config = own
        return [self._until_the_end(tokens) for tokens in outputs.tolist()]

    def _until_the_end(self, tokens: list[int]) -> list[int]:
        ends = (at for at, token in enumerate(tokens, 1) if token in self.end_tokens)
        return tokens[: next(ends, None)]

    def search_bytes(self, source_length: int, decoding: Decoding) -> int:
        stack = self.network.decoder
        virtual = self._encoder_virtual + self._decoder_virtual
        positions = virtual + source_length + decoding.max_new_tokens
        caches = positions * len(stack.layers) * 2 * stack.heads * stack.head_size
        # `generate` keeps a candidate's tokens for each way in which a beam may end.
        candidates = 4 * len(self.end_tokens) * positions
        return int(4 * decoding.num_beams * (caches + candidates + 3 * self._first_prompt_id))

    def compile_layers(self) -> None:
        compile_feed_forward(self.network)

    def _encoder_inputs(self, sources: Sequence[Tokens], prompt: Any) -> dict[str, Any]:
        ids, mask = padded([np.concatenate([prompt, source]) for source in sources], self.device)
        return {"input_ids": ids, "attention_mask": mask}

    def _decoder_inputs(self, ids: Tensor, mask: Tensor) -> dict[str, Any]:
        side = "decoder_" if self.network.encoder else ""
        return {f"{side}input_ids": ids, f"{side}attention_mask": mask}

    def _prompt_ids(self, encoder: Steering, decoder: Steering) -> list[Any]:
        ids = self._first_prompt_id + np.arange(encoder.prompt_length + decoder.prompt_length)
        return np.split(ids, [encoder.prompt_length])

    @contextmanager
    def _prompts(self, encoder: Steering, decoder: Steering) -> Iterator[None]:
        """Have the token embeddings give the prompts' vectors for the ids of `_prompt_ids`."""
        prompts = [each.prompt for each in (encoder, decoder) if each.prompt is not None]
        offsets: list[Tensor] = []

        def before(module: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            offsets.append(inputs[0] - self._first_prompt_id)
            return inputs[0].clamp(max=len(module.weight) - 1)

        def after(_: nn.Module, __: Any, embedded: Tensor) -> Tensor:
            offset = offsets.pop()
            vectors = nn.functional.embedding(offset.clamp(min=0), torch.cat(prompts))
            return torch.where(offset[..., None] >= 0, vectors.to(embedded.dtype), embedded)

        def as_first_tokens(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            return inputs[0] % self._first_prompt_id

        stacks = filter(None, (self.network.encoder, self.network.decoder))
        # Gemma 3n and 4 look each token up again in every layer.
        per_layer = getattr(self.network.decoder.module, "embed_tokens_per_layer", None)
        with ExitStack() as hooks:
            if prompts and per_layer is not None:
                hooks.enter_context(per_layer.register_forward_pre_hook(as_first_tokens))
            for embedding in {stack.token_embedding for stack in stacks if prompts}:
                hooks.enter_context(embedding.register_forward_pre_hook(before))
                hooks.enter_context(embedding.register_forward_hook(after))
            yield

    def _prefix_cache(self, decoder: Steering, batch: int) -> Any:
        assert decoder.prefix is not None
        cache = DynamicCache()
        for index, layer in enumerate(decoder.prefix):
            cache.update(*layer[:, None].expand(-1, batch, -1, -1, -1), index)
        return EncoderDecoderCache(cache, DynamicCache()) if self.network.encoder else cache


class _ForcedStart:
    """Force BART's <s>, and forbid a second one, as the packed search does."""

    def __init__(self, position: int, token: int) -> None:
        self._position, self._token = position, token

    def __call__(self, ids: Tensor, scores: Tensor) -> Tensor:
        if ids.shape[1] == self._position:
            scores = torch.full_like(scores, -torch.inf)
            scores[:, self._token] = 0
        elif ids.shape[1] == self._position + 1:
            scores[:, self._token] = -torch.inf
        return scores
