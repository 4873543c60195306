"""The packed backend of decoder-only models: their own layers, with an attention of ours.

Shape letters: S shared positions, B examples, K beams, H key-value heads, G query heads for each of
those, E head size.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from promptrig.extensions import Method
from promptrig.models.base import Network, States, Steering, Tokens, TunedModel
from promptrig.models.hf import causal_states, checkpointed, compile_feed_forward, network_of
from promptrig.models.packed.layouts import (
    ATTENTION,
    Layout,
    OneRow,
    Options,
    PaddedRows,
    capped,
    common_length,
    run_with,
)
from promptrig.models.packed.search import BeamCache, beam_search, cache_size, score_paths
from promptrig.specs import Decoding, ModelSpec


class _CachedDecoder:
    """What the layout computed once for all examples is also kept once."""

    def __init__(self, network: Network, layout: Layout, prefix_length: int) -> None:
        self._network, self.first_logits = network, layout.record()
        self._shared = layout.shared
        self._start = self._shared[0].shape[2] if self._shared else 0
        lengths = [prefix_length + len(each) - self._start for each in layout.places]
        self._cache = BeamCache(layout.own, lengths, self._start)

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        self._cache.advance(parents)
        self._mask = cache(self._new_mask)
        vectors = self._network.decoder.token_embedding(tokens)
        positions = self._cache.position.expand_as(tokens)
        return run_with(self._network, self._attend, vectors, positions).logits.float()

    def keep(self, rows: Tensor) -> None:
        self._cache.keep(rows)

    def _new_mask(self, window: int | None, group: int, dtype: torch.dtype) -> Tensor:
        """[B, 1, G x K, S + slots], to add to the scores."""
        mask, positions = self._cache.mask, self._cache.positions
        if self._start:
            mask = functional.pad(mask, (self._start, 0))
            shared = torch.arange(self._start, device=mask.device).expand(len(mask), -1)
            positions = torch.cat([shared, positions], 1)
        if window:
            too_far = positions <= self._cache.position - window
            mask = mask.masked_fill(too_far[:, None], -torch.inf)
        return mask.to(dtype).repeat(1, group, 1)[:, None]

    def _attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: Options
    ) -> Tensor:
        keys, values = self._cache.add(layer, key, value)
        # [B, H, G x K, E]: the beams, and the query heads of one key head, read the same cache.
        rows = query.reshape(*key.shape[:2], -1, key.shape[3])
        group = query.shape[1] // key.shape[1]
        mask = self._mask(options.get("sliding_window"), group, query.dtype)
        if query.is_cpu or options.get("softcap") is not None:
            attended = self._by_products(layer, rows, keys, values, mask, options)
        else:
            attended = functional.scaled_dot_product_attention(
                rows, keys, values, mask, scale=options["scaling"]
            )
        return attended.reshape(query.shape).transpose(1, 2)

    def _by_products(
        self, layer: int, rows: Tensor, keys: Tensor, values: Tensor, mask: Tensor, options: Options
    ) -> Tensor:
        scores, start = rows @ keys.mT, self._start
        if start:
            of_shared = torch.einsum("bhqe,hse->bhqs", rows, self._shared[layer][0])
            scores = torch.cat([of_shared, scores], 3)
        scores = capped(scores.float() * options["scaling"], options)
        weights = scores.add_(mask).softmax(3).to(values.dtype)
        attended = weights[..., start:] @ values
        if start:
            attended += torch.einsum("bhqs,hse->bhqe", weights[..., :start], self._shared[layer][1])
        return attended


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
            layout, steering = self._laid_out(sources, [target[:-1] for target in targets])
            pairs = list(zip(layout.places, map(len, targets), strict=True))
            labelled = [places[-count:] for places, count in pairs]
            output = layout.run(np.concatenate(labelled), output_hidden_states=states)
        logits = output.logits.flatten(0, -2)
        if not states:
            return logits, None
        first, last = (output.hidden_states[at].flatten(0, 1) for at in (0, -1))
        read = [places[: len(places) - count + 1] for places, count in pairs]
        return logits, causal_states(first, last, read, labelled, steering.prompt_length)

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
        layout, steering = self._laid_out(sources)
        return _CachedDecoder(self.network, layout, steering.prefix_length)

    def _laid_out(
        self, sources: Sequence[Tokens], continuations: Sequence[Tokens] = ()
    ) -> tuple[Layout, Steering]:
        done, steering = self._done or (0, self.method()[1])
        texts = sources = [source[done:] for source in sources]
        if continuations:
            texts = [np.concatenate(pair) for pair in zip(sources, continuations, strict=True)]
        if self.device.type == "cpu":
            return OneRow(self.network, steering, texts, common_length(sources)), steering
        return PaddedRows(self.network, steering, texts), steering

    @contextmanager
    def sharing(self, sources: Sequence[Tokens]) -> Iterator[int]:
        if count := common_length(sources):
            with torch.no_grad(), self.autocast():
                row = OneRow(self.network, self.method()[1], [sources[0][: count + 1]], count)
                row.record()
            self._done = count, Steering(prefix=torch.stack(row.shared))
            del row
        try:
            # On a GPU, each example's cache has a copy of them.
            yield count if self.device.type == "cpu" else 0
        finally:
            self._done = None

    def search_bytes(self, source_length: int, decoding: Decoding) -> int:
        stack = self.network.decoder
        source_length += 0 if self.device.type == "cpu" else self._decoder_virtual
        caches = cache_size(stack, source_length, decoding)
        activations = source_length * 12 * self.network.width
        config = self.backbone.config
        if self.device.type != "cpu" and getattr(config, "attn_logit_softcapping", None):
            # No fused kernel caps scores, so all of a batch's are held, in several copies.
            activations += 6 * config.num_attention_heads * source_length**2
        logits = 6 * decoding.num_beams * len(stack.token_embedding.weight)
        return (2 if self.bf16 else 4) * (caches + max(activations, logits))

    def compile_layers(self) -> None:
        compile_feed_forward(self.network)
