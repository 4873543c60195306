"""The transformers backend: the model's own forward and `generate`, for any architecture.

A prompt enters as token ids beyond the vocabulary, which a hook on the embedding replaces by its
vectors. The model then scales and positions them as it does any token. A prefix enters as a cache.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache, GenerationConfig

from promptrig.errors import UserError
from promptrig.models.base import (
    BuildMethod,
    Layer,
    Losses,
    Network,
    Stack,
    Steering,
    Tokens,
    TunedModel,
    to_device,
)
from promptrig.models.kernels import summed_cross_entropy
from promptrig.specs import Decoding, ModelSpec


class TransformersStack(Stack):
    def __init__(self, module: Any, side: str) -> None:
        config = module.config
        self.module = module
        blocks = next(each for each in module.children() if isinstance(each, nn.ModuleList))
        self.layers = [Layer(block) for block in blocks]
        query_heads = _setting(config, f"{side}_attention_heads", "num_attention_heads")
        self.heads = _setting(config, "num_key_value_heads") or query_heads
        self.head_size = _setting(config, "head_dim", "d_kv") or config.hidden_size // query_heads


def _setting(config: Any, *names: str) -> int:
    """Architectures have different names for the same size. 0 if the config has none of these."""
    return next((value for name in names if (value := getattr(config, name, None))), 0)


class TransformersModel(TunedModel):
    def __init__(self, backbone: Any, spec: ModelSpec, build: BuildMethod) -> None:
        super().__init__(backbone, spec, build)
        if self._encoder_virtual > self._encoder_prompt_length:
            raise UserError(
                "transformers' encoders take no prefix, so this needs the packed backend of BART "
                "or T5. Choose a prefix_dec method."
            )
        self._first_prompt_id = backbone.get_input_embeddings().num_embeddings

    def view(self, backbone: Any) -> Network:
        if not backbone.config.is_encoder_decoder:
            return Network(backbone, None, TransformersStack(backbone.base_model, "decoder"))
        encoder = TransformersStack(backbone.get_encoder(), "encoder")
        return Network(backbone, encoder, TransformersStack(backbone.get_decoder(), "decoder"))

    def forward(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Losses:
        with self.autocast():
            encoder, decoder = self.method()
        self._set_checkpointing(decoder)
        source_prompt, target_prompt = self._prompt_ids(encoder, decoder)
        # What the decoder reads before its first label: a start token, or else the source.
        starts = [self.network.start_tokens[:1]] * len(sources) if self.network.encoder else sources
        rows = [
            np.concatenate([target_prompt, start, target[:-1]])
            for start, target in zip(starts, targets, strict=True)
        ]
        ids, mask = self._padded(rows)
        inputs = self._decoder_inputs(
            ids, nn.functional.pad(mask, (decoder.prefix_length, 0), value=1)
        )
        if self.network.encoder:
            inputs |= self._encoder_inputs(sources, source_prompt)
        labelled = [
            number * ids.shape[1] + np.arange(len(row) - len(target), len(row))
            for number, (row, target) in enumerate(zip(rows, targets, strict=True))
        ]
        with self.autocast(), self._prompts(encoder, decoder), self._logits_at(labelled):
            cache = self._prefix_cache(decoder, len(rows))
            output = self.backbone(
                **inputs,
                **cache,
                use_cache=bool(cache),
                output_hidden_states=self.spc is not None,
            )
        labels = to_device(np.concatenate(targets).astype(np.int64), self.device)
        cross_entropy = summed_cross_entropy(output.logits, None, labels)
        if self.spc is None:
            return Losses(cross_entropy)
        source, target = output.encoder_hidden_states, output.decoder_hidden_states
        states = (each.float() for each in (source[0], target[0], target[-1]))
        return Losses(cross_entropy, len(rows) * self.spc(*states, inputs["attention_mask"], mask))

    @torch.no_grad()
    def search(self, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
        self.check_target_fits(decoding.max_new_tokens)
        with self.autocast():
            encoder, decoder = self.method()
        source_prompt, target_prompt = self._prompt_ids(encoder, decoder)
        start, *forced = self.network.start_tokens if self.network.encoder else (None,)
        starts = [[start]] * len(sources) if self.network.encoder else sources
        ids, mask = self._padded(
            [np.concatenate([target_prompt, each]) for each in starts], left=True
        )
        # `generate` skips as many of the first tokens as the cache holds.
        ids, mask = (
            nn.functional.pad(each, (decoder.prefix_length, 0), value=1) for each in (ids, mask)
        )
        inputs = self._decoder_inputs(ids, mask)
        end = self.backbone.config.eos_token_id
        settings = decoding.model_dump(include=set(Decoding.model_fields)) | {
            "max_new_tokens": max(decoding.max_new_tokens, len(forced) + 1),
            "do_sample": False,
            "early_stopping": decoding.num_beams > 1,
            "eos_token_id": end,
            "pad_token_id": end,
        }
        if self.network.encoder:
            inputs |= self._encoder_inputs(sources, source_prompt)
            # Or else `generate` would put its start token before the virtual tokens.
            settings["decoder_start_token_id"] = int(ids[0, 0])
        if forced:
            inputs["logits_processor"] = [_ForcedStart(ids.shape[1], forced[0])]
        # The backbone's own settings would fill in whatever these leave unset.
        self.backbone.generation_config = GenerationConfig(**settings)
        with self.autocast(), self._prompts(encoder, decoder):
            inputs |= self._prefix_cache(decoder, len(ids) * decoding.num_beams)
            outputs = self.backbone.generate(**inputs)[:, ids.shape[1] + len(forced) :].tolist()
        return [tokens[: tokens.index(end) + 1] if end in tokens else tokens for tokens in outputs]

    def search_bytes(self, source_length: int, decoding: Decoding) -> int:
        stack = self.network.decoder
        virtual = self._encoder_virtual + self._decoder_virtual
        positions = virtual + source_length + decoding.max_new_tokens
        caches = positions * len(stack.layers) * 2 * stack.heads * stack.head_size
        return int(4 * decoding.num_beams * (caches + 3 * self.backbone.config.vocab_size))

    def compile_layers(self) -> None:
        for stack in filter(None, (self.network.encoder, self.network.decoder)):
            for layer in stack.layers:
                getattr(layer.module, "mlp", layer.module).compile(dynamic=True)

    def _set_checkpointing(self, decoder: Steering) -> None:
        if self.gradient_checkpointing and not self.backbone.is_gradient_checkpointing:
            if decoder.prefix_length or not self.backbone_dropout:
                raise UserError(
                    "transformers checkpoints a layer only with its dropout on, and then drops a "
                    "prefix. So here gradient_checkpointing needs backbone_dropout, and no prefix."
                )
            self.backbone.gradient_checkpointing_enable({"use_reentrant": False})

    def _padded(self, rows: Sequence[Any], left: bool = False) -> tuple[Tensor, Tensor]:
        """Token ids and their attention mask, [batch, longest] each."""
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        mask = mask[:, ::-1] if left else mask
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(rows)
        return to_device(ids, self.device), to_device(mask.astype(np.int64), self.device)

    def _encoder_inputs(self, sources: Sequence[Tokens], prompt: Any) -> dict[str, Any]:
        ids, mask = self._padded([np.concatenate([prompt, source]) for source in sources])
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

        def before(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            offsets.append(inputs[0] - self._first_prompt_id)
            return inputs[0].clamp(max=self._first_prompt_id - 1)

        def after(_: nn.Module, __: Any, embedded: Tensor) -> Tensor:
            offset = offsets.pop()
            vectors = nn.functional.embedding(offset.clamp(min=0), torch.cat(prompts))
            return torch.where(offset[..., None] >= 0, vectors.to(embedded.dtype), embedded)

        stacks = filter(None, (self.network.encoder, self.network.decoder))
        with ExitStack() as hooks:
            for embedding in {stack.token_embedding for stack in stacks if prompts}:
                hooks.enter_context(embedding.register_forward_pre_hook(before))
                hooks.enter_context(embedding.register_forward_hook(after))
            yield

    def _logits_at(self, positions: Sequence[Any]) -> Any:
        """The output head is a model's largest matrix, so it sees only positions with a label."""
        rows = to_device(np.concatenate(positions), self.device)
        head = self.backbone.get_output_embeddings()
        return head.register_forward_pre_hook(
            lambda _, inputs: inputs[0].flatten(0, 1).index_select(0, rows)
        )

    def _prefix_cache(self, decoder: Steering, batch: int) -> dict[str, Any]:
        """The model's argument that holds the prefix, if there is one."""
        if decoder.prefix is None:
            return {}
        cache = DynamicCache()
        for index, layer in enumerate(decoder.prefix):
            cache.update(*layer[:, None].expand(-1, batch, -1, -1, -1), index)
        with_cross = EncoderDecoderCache(cache, DynamicCache()) if self.network.encoder else cache
        return {"cache": with_cross}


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
