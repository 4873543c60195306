"""The packed backend: BART and T5 through a forward pass and a beam search of our own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from promptrig.extensions import Method
from promptrig.models.base import States, Steering, Tokens, TunedModel, to_device
from promptrig.models.packed.forward import PackedStates, embed, run_stack
from promptrig.models.packed.layers import PackedNetwork
from promptrig.models.packed.search import CachedDecoder, beam_search, cache_size, score_paths
from promptrig.specs import Decoding, ModelSpec


class PackedModel(TunedModel):
    network: PackedNetwork

    def __init__(self, backbone: Any, spec: ModelSpec, method: Method) -> None:
        super().__init__(backbone, spec, method)
        # Sources' last hidden states and `PackedStates.projected`, by their tokens' bytes. See
        # `training.encoder_cache`.
        self.known_sources: dict[bytes, Tensor] = {}
        self.known_projections: dict[bytes, Tensor] = {}

    @property
    def encoder_is_fixed(self) -> bool:
        """Whether the encoder, dropout aside, gives the pretrained one's output at every step."""
        trained = any(weight.requires_grad for weight in self.network.encoder.module.parameters())
        return not trained and not self._encoder_virtual

    def logits_and_bias(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens], states: bool
    ) -> tuple[Tensor, Tensor | None, States | None]:
        with self.autocast():
            labelled, source, target = self._run(sources, targets)
            logits, bias = self.network.head(labelled), self.network.head_bias()
        if not states:
            return logits, bias, None
        x = source.packing.pad(source.embedded).float()
        p, y = (target.packing.pad(each).float() for each in (target.embedded, target.hidden))
        return logits, bias, States(x, p, y, source.packing.real, target.packing.real)

    def teacher_force(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens], states: bool = False
    ) -> tuple[Tensor, States | None]:
        logits, bias, found = self.logits_and_bias(sources, targets, states)
        return logits.float() if bias is None else logits.float() + bias, found

    @torch.no_grad()
    def log_likelihoods(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Tensor:
        # The decoder has read these already.
        forced = len(self.start_tokens) - 1
        with self.autocast():
            decoder = self._decoder(sources, max(map(len, targets)))
            return score_paths(decoder, [target[forced:].tolist() for target in targets])

    def _decoder(self, sources: Sequence[Tokens], steps: int) -> CachedDecoder:
        encoder, decoder = self.method()
        source = self.encode(sources, encoder)
        return CachedDecoder(self.network, source, decoder, steps, self.start_tokens)

    def _run(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens]
    ) -> tuple[Tensor, PackedStates, PackedStates]:
        start = np.array(self.start_tokens[:1], np.int32)
        inputs = [np.concatenate([start, target[:-1]]) for target in targets]
        encoder, decoder = self.method()
        source = self.encode(sources, encoder)
        target = run_stack(
            self.network.decoder, inputs, decoder, source, checkpointing=self._checkpointing
        )
        # The output head is a model's largest matrix: it sees only positions with a label.
        return target.hidden.index_select(0, target.packing.text), source, target

    def encode(self, sources: Sequence[Tokens], steering: Steering) -> PackedStates:
        stack, keys = self.network.encoder, [source.tobytes() for source in sources]
        if self.backbone.training or not all(key in self.known_sources for key in keys):
            return run_stack(stack, sources, steering, checkpointing=self._checkpointing)
        hidden = to_device(torch.cat([self.known_sources[key] for key in keys]), self.device)
        projected = [self.known_projections[key] for key in keys if key in self.known_projections]
        whole = len(projected) == len(keys)
        return PackedStates(*embed(stack, sources, steering), hidden, projected if whole else None)

    @torch.no_grad()
    def search(self, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
        self.check_target_fits(decoding.max_new_tokens)
        with self.autocast():
            cached = self._decoder(sources, decoding.max_new_tokens)
            return beam_search(cached, decoding, self.end_tokens, self.start_tokens[1:])

    def search_bytes(self, source_length: int, decoding: Decoding) -> int:
        encoder, decoder = self.network.encoder, self.network.decoder
        source_length += self._encoder_virtual
        caches = cache_size(decoder, source_length + self._decoder_virtual, decoding)
        encoding = source_length * (encoder.heads * source_length + 12 * self.network.width)
        logits = 3 * decoding.num_beams * self.backbone.config.vocab_size
        return int(4 * max(caches + logits, encoding))

    def compile_layers(self) -> None:
        for stack in (self.network.encoder, self.network.decoder):
            stack.layers = [
                replace(layer, feed_forward=torch.compile(layer.feed_forward, dynamic=True))
                for layer in stack.layers
            ]

    @property
    def _checkpointing(self) -> bool:
        return self.gradient_checkpointing and torch.is_grad_enabled()
