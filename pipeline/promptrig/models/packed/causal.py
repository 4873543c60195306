"""The packed backend of decoder-only models: their own layers, with an attention of ours.

A batch is one row without padding: the prompt, the tokens that all sources start with, and then the
rest of each example. Under causal attention the first two do not depend on the example, so they run
once. Each example attends to them, to any prefix, and to itself.

Shape letters: N packed tokens, S shared positions, B examples, K beams, H key-value heads,
G query heads for each of those, E head size.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from promptrig.extensions import Method
from promptrig.models.base import Network, States, Steering, Tokens, TunedModel, to_device
from promptrig.models.hf import causal_states, checkpointed, compile_feed_forward, network_of
from promptrig.models.packed.search import beam_search, score_paths
from promptrig.specs import Decoding, ModelSpec

ATTENTION = "promptrig"
# Up to this many scores for each head, two plain products in bf16 beat a CPU's fused kernel.
MAX_PLAIN_SCORES = 700**2


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """transformers calls this in each layer. Without `attend`, the model works as it did before."""
    if attend := options.pop("attend", None):
        with torch.autocast(query.device.type, enabled=False):
            query, key = query.to(value.dtype), key.to(value.dtype)
            return attend(module.layer_idx, query[0], key[0], value[0], options)[None], None
    if options.get("softcap") is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    if mask is None:
        mask = query.new_ones(query.shape[2], key.shape[2], dtype=torch.bool)
        mask = mask.tril(0 if query.shape[2] > 1 else key.shape[2])
    return _attend(query, key, value, mask, options).transpose(1, 2), None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)


def _capped(scores: Tensor, options: dict[str, Any]) -> Tensor:
    cap = options.get("softcap")
    return scores if cap is None else cap * torch.tanh(scores.float() / cap)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: dict[str, Any]
) -> Tensor:
    """[B, H x G, length, E]. No `mask` is the causal one."""
    rate = options.get("dropout", 0.0)
    is_small = query.shape[2] * key.shape[2] <= MAX_PLAIN_SCORES
    is_quicker_plain = query.is_cpu and query.dtype == torch.bfloat16 and is_small
    if options.get("softcap") is None and not is_quicker_plain:
        grouped = query.shape[1] != key.shape[1]
        if grouped and mask is not None and not query.is_cpu:
            # On a GPU, only the slowest kernel takes both a mask and grouped heads.
            key, value = (_for_each_query_head(each, query) for each in (key, value))
            grouped = False
        return functional.scaled_dot_product_attention(
            query,
            key,
            value,
            mask,
            rate,
            mask is None,
            scale=options["scaling"],
            enable_gqa=grouped,
        )
    if mask is None:
        mask = _mask(query.shape[2], key.shape[2], None, query.device)
    # The query heads that share a key head become rows of one product.
    rows = (query * options["scaling"]).reshape(*key.shape[:2], -1, query.shape[3])
    scores = _capped((rows @ key.mT).view(*query.shape[:3], -1), options)
    bias = scores.new_zeros(mask.shape).masked_fill_(~mask, torch.finfo(scores.dtype).min)
    weights = functional.dropout((scores + bias).softmax(3).to(value.dtype), rate)
    return (weights.view(*rows.shape[:3], -1) @ value).view(query.shape)


def _for_each_query_head(states: Tensor, query: Tensor) -> Tensor:
    return states.repeat_interleave(query.shape[1] // states.shape[1], 1)


def _visible(queries: Tensor, keys: Tensor, window: int | None) -> Tensor:
    """From their positions."""
    distance = queries - keys
    return (distance >= 0) & (distance < window) if window else distance >= 0


class _PackedAttention:
    """`lengths` are those of the shared tokens, and then of each example's own."""

    def __init__(self, prefix: Tensor | None, lengths: list[int], record: bool) -> None:
        self._prefix, self._lengths = prefix, lengths
        # For each layer, the keys and values [2, H, S, E] and [2, H, own tokens, E].
        self.recorded: list[tuple[Tensor, Tensor]] | None = [] if record else None
        self._mask = cache(_mask)

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]
    ) -> Tensor:
        """From [heads, N, E] each to [N, H x G, E]."""
        states = torch.stack([key, value])
        queries, (shared, *own) = query.split(self._lengths, 1), states.split(self._lengths, 2)
        if self._prefix is not None:
            shared = torch.cat([self._prefix[layer].to(states.dtype), shared], 2)
        if self.recorded is not None:
            self.recorded.append((shared.contiguous(), states[:, :, self._lengths[0] :]))
        parts = []
        if self._lengths[0]:
            parts.append(self._attend(queries[0][None], shared[None], options)[0])
        if query.is_cpu:
            # Padding costs a CPU more than a call for each example does.
            for each, keys in zip(queries[1:], own, strict=True):
                keys = torch.cat([shared, keys], 2) if shared.shape[2] else keys
                parts.append(self._attend(each[None], keys[None], options)[0])
        elif own:
            keys = torch.cat([shared.expand(len(own), -1, -1, -1, -1), _padded(own)], 3)
            outputs = self._attend(_padded(queries[1:]), keys, options)
            parts += [row[:n] for row, n in zip(outputs, self._lengths[1:], strict=True)]
        return torch.cat(parts)

    def _attend(self, query: Tensor, states: Tensor, options: dict[str, Any]) -> Tensor:
        """The queries are the last of the keys. Any padding comes last, where none can see it."""
        count, keys, window = query.shape[2], states.shape[3], options.get("sliding_window")
        is_plain = count == keys and (window or keys) >= keys and options.get("softcap") is None
        mask = None if is_plain else self._mask(count, keys, window, query.device)
        key, value = states.unbind(1)
        return _attend(query, key, value, mask, options).transpose(1, 2)


def _mask(queries: int, keys: int, window: int | None, device: torch.device) -> Tensor:
    positions = torch.arange(keys, device=device)
    return _visible(positions[keys - queries :, None], positions, window)


def _padded(parts: Sequence[Tensor]) -> Tensor:
    """From [..., length, E] each to [B, ..., longest, E]."""
    return pad_sequence([part.movedim(-2, 0) for part in parts], batch_first=True).movedim(1, -2)


class _CachedDecoder:
    """All beams share one copy of the shared keys and values, and an example's beams its own."""

    def __init__(
        self,
        model: "PackedCausal",
        recorded: list[tuple[Tensor, Tensor]],
        lengths: list[int],
        first_logits: Tensor,
    ) -> None:
        self._model, self.first_logits = model, first_logits
        self._shared = [shared for shared, _ in recorded]
        # For each layer, [2, H, B, longest, E] and [2, H, B, K, generated, E].
        self._own = []
        while recorded:
            own = _padded(recorded.pop(0)[1].split(lengths, 2))
            self._own.append(own.movedim(0, 2).contiguous())
        self._generated: dict[int, Tensor] = {}
        shared = self._shared[0].shape[2]
        self._next = to_device(np.array(lengths)[:, None] + shared, model.device)
        positions = torch.arange(shared + max(lengths), device=model.device)
        # [B, keys]. Padding lies in the future, so no query sees it.
        self._positions = torch.where(positions < self._next, positions, 2**31)

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        self._positions, self._parents = torch.cat([self._positions, self._next], 1), parents
        self._hidden = cache(lambda window: ~_visible(self._next, self._positions, window))
        vectors = self._model.network.decoder.token_embedding(tokens.flatten())
        output = self._model.run(vectors, self._next.expand_as(tokens).flatten(), self._attend)
        self._next = self._next + 1
        return output.logits[0].float().unflatten(0, tokens.shape)

    def keep(self, rows: Tensor) -> None:
        for layer, own in enumerate(self._own):
            self._own[layer] = own[:, :, rows]
        self._generated = {layer: each[:, :, rows] for layer, each in self._generated.items()}
        self._next, self._positions = self._next[rows], self._positions[rows]

    def _attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]
    ) -> Tensor:
        """From [heads, B x K, E] each to [B x K, H x G, E]."""
        examples, beams = self._parents.shape
        heads, _, size = key.shape
        generated = torch.stack([key, value]).view(2, heads, examples, beams, 1, size)
        if (old := self._generated.get(layer)) is not None:
            if beams > 1:
                old = old[:, :, torch.arange(examples, device=old.device)[:, None], self._parents]
            generated = torch.cat([old, generated], 4)
        self._generated[layer] = generated
        # [H, B, K, G, E]. Each part's product folds the dimensions that it shares into one.
        query = query.reshape(heads, -1, examples, beams, size).movedim(1, 3).contiguous()
        parts = [(self._shared[layer], 1), (self._own[layer], 2), (generated, 3)]
        scores = torch.cat(
            [
                (query.flatten(fold, 3) @ part[0].mT).view(*query.shape[:4], part.shape[-2])
                for part, fold in parts
            ],
            4,
        )
        hidden = self._hidden(options.get("sliding_window"))[:, None, None]
        scores = _capped(scores.float() * options["scaling"], options)
        weights = scores.masked_fill_(hidden, -torch.inf).softmax(4)
        pieces = weights.to(value.dtype).split([part.shape[-2] for part, _ in parts], 4)
        outputs = [
            (piece.flatten(fold, 3) @ part[1]).view(query.shape)
            for piece, (part, fold) in zip(pieces, parts, strict=True)
        ]
        return torch.stack(outputs).sum(0).movedim(0, 2).reshape(examples * beams, -1, size)


class PackedCausal(TunedModel):
    def __init__(self, backbone: Any, spec: ModelSpec, method: Method) -> None:
        super().__init__(backbone, spec, method)
        backbone.config._attn_implementation = ATTENTION
        # Within `sharing`: how many tokens of every source are done, and their keys and values.
        self._done: tuple[int, Steering] | None = None

    def view(self, backbone: Any) -> Network:
        return network_of(backbone)

    def teacher_force(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens], states: bool = False
    ) -> tuple[Tensor, States | None]:
        with self.autocast(), checkpointed(self):
            row = _Row(self, sources, [target[:-1] for target in targets])
            labelled = [own[-len(t) :] for own, t in zip(row.places, targets, strict=True)]
            output = row.run(np.concatenate(labelled), output_hidden_states=states)
        if not states:
            return output.logits[0], None
        first, last = (output.hidden_states[at][0] for at in (0, -1))
        read = [
            np.concatenate([np.arange(row.lengths[0]), own[: len(own) - len(target) + 1]])
            for own, target in zip(row.places, targets, strict=True)
        ]
        prompt_length = row.steering.prompt_length
        return output.logits[0], causal_states(first, last, read, labelled, prompt_length)

    @torch.no_grad()
    def search(self, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
        self.check_target_fits(decoding.max_new_tokens)
        with self.autocast():
            return beam_search(self._decoder(sources), decoding, self.end_tokens)

    @torch.no_grad()
    def log_likelihoods(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Tensor:
        with self.autocast():
            return score_paths(self._decoder(sources), [target.tolist() for target in targets])

    def _decoder(self, sources: Sequence[Tokens]) -> _CachedDecoder:
        row = _Row(self, sources, record=True)
        logits = row.run(np.array([own[-1] for own in row.places])).logits[0].float()
        return _CachedDecoder(self, row.attention.recorded or [], row.lengths[1:], logits)

    @contextmanager
    def sharing(self, sources: Sequence[Tokens]) -> Iterator[int]:
        if count := _common_length(sources):
            with torch.no_grad(), self.autocast():
                row = _Row(self, [sources[0][: count + 1]], record=True)
                row.run(row.places[0])
            prefix = torch.stack([shared for shared, _ in row.attention.recorded or ()])
            self._done = count, Steering(prefix=prefix)
            del row
        try:
            yield count
        finally:
            self._done = None

    def steering(self) -> tuple[int, Steering]:
        """How many tokens of each source it stands for, and what goes before the others."""
        return self._done or (0, self.method()[1])

    def run(self, vectors: Tensor, positions: Tensor, attend: Any, **options: Any) -> Any:
        return self.backbone(
            inputs_embeds=vectors[None],
            position_ids=positions[None],
            # transformers takes a mask of four dimensions as it is, and makes none.
            attention_mask=vectors.new_empty(1, 1, 0, 0),
            use_cache=False,
            attend=attend,
            **options,
        )

    def search_bytes(self, source_length: int, decoding: Decoding) -> int:
        stack = self.network.decoder
        positions = source_length + decoding.num_beams * decoding.max_new_tokens
        caches = positions * len(stack.layers) * 2 * stack.heads * stack.head_size
        activations = source_length * 12 * self.network.width
        logits = 6 * decoding.num_beams * len(stack.token_embedding.weight)
        return (2 if self.bf16 else 4) * (caches + max(activations, logits))

    def compile_layers(self) -> None:
        compile_feed_forward(self.network)


def _common_length(sources: Sequence[Tokens]) -> int:
    """A source keeps its last token, whose position predicts the first new one."""
    shortest = min(map(len, sources), default=1) - 1
    for source in sources:
        differing = np.flatnonzero(source[:shortest] != sources[0][:shortest])
        shortest = int(differing[0]) if len(differing) else shortest
    return shortest


class _Row:
    """A batch as one row. Each source is followed by its continuation, if it has one."""

    def __init__(
        self,
        model: PackedCausal,
        sources: Sequence[Tokens],
        continuations: Sequence[Tokens] | None = None,
        record: bool = False,
    ) -> None:
        self._model = model
        done, self.steering = model.steering()
        sources = [source[done:] for source in sources]
        common = _common_length(sources)
        own = [source[common:] for source in sources]
        if continuations is not None:
            own = [np.concatenate(pair) for pair in zip(own, continuations, strict=True)]
        self._tokens = np.concatenate([sources[0][:common], *own]).astype(np.int64)
        shared = self.steering.prompt_length + common
        self.lengths = [shared, *map(len, own)]
        # Where each example's own tokens lie in the row.
        self.places = np.split(np.arange(sum(self.lengths)), np.cumsum(self.lengths)[:-1])[1:]
        positions = [np.arange(shared), *(shared + np.arange(len(each)) for each in own)]
        self._positions = self.steering.prefix_length + np.concatenate(positions)
        self.attention = _PackedAttention(self.steering.prefix, self.lengths, record)

    def run(self, labelled: Any, **options: Any) -> Any:
        """The model's output, with logits at the `labelled` places alone."""
        model, device = self._model, self._model.device
        vectors = model.network.decoder.token_embedding(to_device(self._tokens, device))
        if self.steering.prompt is not None:
            vectors = torch.cat([self.steering.prompt.to(vectors.dtype), vectors])
        options["logits_to_keep"] = to_device(labelled, device)
        return model.run(vectors, to_device(self._positions, device), self.attention, **options)
