"""Beam search, which finds what transformers' finds with early stopping. One beam is greedy search.

The beams of an example share one cache, and finished examples leave the batch. No step makes the
host wait for the device.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from promptrig.errors import UserError
from promptrig.models.base import Stack, Steering, to_device
from promptrig.models.packed.forward import PackedStates, Recording, run_stack
from promptrig.models.packed.layers import (
    Attention,
    KeysValues,
    PackedNetwork,
    attend,
    by_head,
    for_products,
)
from promptrig.specs import Decoding


class Decoder(Protocol):
    # [B, V]: of each example's first new token.
    first_logits: Tensor

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        """Logits [B, K, V] after each beam extends its parent beam by a token ([B, K] each)."""

    def keep(self, rows: Tensor) -> None:
        """Forget all examples but these."""


# A cache grows by this many slots, so that few steps copy it or meet a new shape.
SLOTS = 32


class BeamCache:
    """For each layer, the examples' keys and values [B, H, slots, E].

    A step fills one slot for each beam, and a mask shows a beam only its ancestors. So beams change
    places without a copy, and share all that came before them.
    """

    def __init__(self, layers: list[KeysValues], lengths: Sequence[int], start: int = 0) -> None:
        """`layers` hold `lengths` positions from `start` on, and then padding."""
        self._layers, keys = layers, layers[0][0]
        self._newest = slice(0, keys.shape[2])
        # [B, 1]: of each example's newest token. [B, slots]: of what each slot holds.
        self.position = to_device(np.array(lengths)[:, None] + start - 1, keys.device)
        positions = torch.arange(start, start + keys.shape[2], device=keys.device)
        self.positions = positions.repeat(len(keys), 1)
        # [B, K, slots], to add to the scores.
        self.mask = torch.where(self.positions <= self.position, 0.0, -torch.inf)[:, None]

    def advance(self, parents: Tensor) -> None:
        """Make room for a token after each of these beams [B, K]."""
        self._newest = slice(self._newest.stop, self._newest.stop + parents.shape[1])
        if (lacking := self._newest.stop - self.mask.shape[2]) > 0:
            self._grow(lacking + -self._newest.stop % SLOTS)
        self.mask = self.mask.gather(1, parents[:, :, None].expand(-1, -1, self.mask.shape[2]))
        self.mask[:, :, self._newest].diagonal(dim1=1, dim2=2).zero_()
        self.position = self.position + 1
        self.positions[:, self._newest] = self.position

    def add(self, layer: int, keys: Tensor, values: Tensor) -> KeysValues:
        """Store the new tokens' [B, H, K, E], and return all of the layer's."""
        stored = self._layers[layer]
        stored[0][:, :, self._newest], stored[1][:, :, self._newest] = keys, values
        return stored

    def keep(self, rows: Tensor) -> None:
        _change(self._layers, lambda states: states[rows])
        self.mask, self.position = self.mask[rows], self.position[rows]
        self.positions = self.positions[rows]

    def _grow(self, slots: int) -> None:
        _change(self._layers, lambda states: functional.pad(states, (0, 0, 0, slots)))
        self.mask = functional.pad(self.mask, (0, slots), value=-torch.inf)
        self.positions = functional.pad(self.positions, (0, slots))


def _change(layers: list[KeysValues], change: Callable[[Tensor], Tensor]) -> None:
    """In place, so that only one layer is in memory twice."""
    for index, (keys, values) in enumerate(layers):
        layers[index] = change(keys), change(values)


def cache_size(stack: Stack, positions: int, decoding: Decoding) -> int:
    """The numbers in one example's `BeamCache` after a search, and in a layer's scores on it."""
    slots = positions + decoding.num_beams * decoding.max_new_tokens
    return slots * stack.heads * (2 * len(stack.layers) * stack.head_size + 4 * decoding.num_beams)


class CachedDecoder:
    """BART's or T5's."""

    def __init__(
        self,
        network: PackedNetwork,
        source: PackedStates,
        steering: Steering,
        steps: int,
        start: Sequence[int],
    ) -> None:
        self._network, self._stack = network, network.decoder
        starts = [np.array(start, np.int32)] * source.packing.shape[0]
        recording = Recording([], [])
        states = run_stack(self._stack, starts, steering, source, recording=recording)
        self._position = recording.self_attn[0][0].shape[2]
        self._cache = BeamCache(recording.self_attn, [self._position] * len(starts))
        self._cross = recording.cross_attn
        self._cross_mask = source.packing.key_mask()
        self._bias = self._stack.position_bias(self._position + steps)
        self.first_logits = network.logits(states.packing.pad(states.hidden)[:, -1].contiguous())

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        stack, flat = self._stack, tokens.flatten()
        self._cache.advance(parents)
        mask = self._cache.mask[:, None]
        if self._bias is not None:
            mask = mask + self._bias[0, :, self._position][:, None, self._cache.positions[0]]
        mask = for_products(mask)
        hidden = stack.place(stack.embed(flat), torch.full_like(flat, self._position))
        for index, layer in enumerate(stack.layers):
            self_attn = partial(self._self_attention, index, mask)
            cross_attn = partial(self._attend, self._cross[index], self._cross_mask)
            hidden = stack.run_layer(layer, hidden, self_attn, cross_attn)
        self._position += 1
        return self._network.logits(stack.finish(hidden)).unflatten(0, tokens.shape)

    def keep(self, rows: Tensor) -> None:
        self._cache.keep(rows)
        _change(self._cross, lambda states: states[rows])
        self._cross_mask = self._cross_mask[rows]

    def _heads(self, flat: Tensor) -> Tensor:
        """[B x K, H x E] to [B, H, K, E]."""
        return by_head(flat.unflatten(0, (len(self._cross_mask), -1)), self._stack.heads)

    def _self_attention(
        self, index: int, mask: Tensor, attention: Attention, inputs: Tensor
    ) -> Tensor:
        keys, values = self._heads(attention.key(inputs)), self._heads(attention.value(inputs))
        return self._attend(self._cache.add(index, keys, values), mask, attention, inputs)

    def _attend(self, kv: KeysValues, mask: Tensor, attention: Attention, inputs: Tensor) -> Tensor:
        attended = attend(self._stack, self._heads(attention.query(inputs)), kv, mask)
        return attended.transpose(1, 2).reshape(len(inputs), -1)


# Dropping examples copies the others' caches, which pays only for several at a time.
DROP_AT_SHARE = 0.2
# To learn which examples have finished, the host must wait for a GPU. So it seldom asks.
STEPS_BETWEEN_READS = 8
BLOCK = 256
NO_TOKEN = -1


class _Finished:
    """Each example's best finished output, on the device. The first `beams` to finish count."""

    def __init__(self, examples: int, beams: int, device: torch.device) -> None:
        self._beams = beams
        self._counts = torch.zeros(examples, dtype=torch.long, device=device)
        self._scores = torch.full((examples,), -torch.inf, dtype=torch.float64, device=device)
        self._paths = torch.zeros(examples, 0, dtype=torch.long, device=device)

    def add(self, scores: Tensor, paths: Tensor, ended: Tensor) -> None:
        """From a step's best candidates: [B, K], [B, K, length] and [B, K]."""
        ended = ended & (self._counts < self._beams)[:, None]
        self._counts += ended.sum(1)
        best, beam = scores.masked_fill(~ended, -torch.inf).max(1)
        earlier = functional.pad(self._paths, (0, 1), value=NO_TOKEN)
        newest = _of_beams(paths, beam[:, None])[:, 0]
        self._paths = torch.where((best > self._scores)[:, None], newest, earlier)
        self._scores = torch.maximum(best, self._scores)

    def open_rows(self) -> list[int]:
        return [row for row, count in enumerate(self._counts.tolist()) if count < self._beams]

    def outputs(self) -> list[list[int]]:
        return [[token for token in path if token != NO_TOKEN] for path in self._paths.tolist()]

    def keep(self, rows: Tensor) -> None:
        self._counts, self._scores = self._counts[rows], self._scores[rows]
        self._paths = self._paths[rows]


def beam_search(
    decoder: Decoder, decoding: Decoding, end_tokens: Sequence[int], start: Sequence[int] = ()
) -> list[list[int]]:
    """The best tokens for each example, after the forced tokens `start`, which it has read."""
    beams, forced = decoding.num_beams, len(start)
    logits = decoder.first_logits[:, None]
    if logits.isnan().any():
        raise UserError("The model's outputs are not finite. Train it at a lower learning_rate.")
    device, vocabulary = logits.device, logits.shape[2]
    end_ids = to_device(np.array(end_tokens, np.int64), device)
    examples, outputs = list(range(len(logits))), dict[int, list[int]]()
    finished = _Finished(len(examples), beams, device)
    scores = torch.zeros(len(logits), 1, device=device)
    paths = torch.zeros(len(logits), 1, 0, dtype=torch.long, device=device)

    last = max(decoding.max_new_tokens, forced + 1)
    for step, length in enumerate(range(forced + 1, last + 1), 1):
        totals = logits.log_softmax(2).add_(scores[:, :, None])
        if forced and step == 1:
            # BART-large has the same logits before and after its forced <s>. Fine-tuning teaches
            # it that <s> comes first, so it would repeat that token and write nothing.
            totals[:, :, start[-1]].fill_(-torch.inf)
        if length <= decoding.min_new_tokens:
            totals.index_fill_(2, end_ids, -torch.inf)
        # Enough for all beams to go on, however many of the candidates end.
        count = min(beams + len(end_tokens) * totals.shape[1], totals[0].numel())
        scores, candidates = top(totals.flatten(1), count)
        parents, tokens = candidates // vocabulary, (candidates % vocabulary)[:, :, None]
        paths = torch.cat([_of_beams(paths, parents), tokens], 2)
        ended = (tokens == end_ids).any(2) | (length == last)
        penalised = scores[:, :beams].double() / length**decoding.length_penalty
        finished.add(penalised, paths[:, :beams], ended[:, :beams])
        if length == last:
            break

        scores, going_on = scores.masked_fill(ended, -torch.inf).topk(beams)
        parents, paths = parents.gather(1, going_on), _of_beams(paths, going_on)
        if device.type == "cpu" or step % STEPS_BETWEEN_READS == 0:
            if not (open_rows := finished.open_rows()):
                break
            if len(open_rows) <= (1 - DROP_AT_SHARE) * len(examples):
                outputs.update(zip(examples, finished.outputs(), strict=True))
                kept = to_device(np.array(open_rows), device)
                decoder.keep(kept)
                finished.keep(kept)
                scores, parents, paths = scores[kept], parents[kept], paths[kept]
                examples = [examples[row] for row in open_rows]
        logits = decoder.step(paths[:, :, -1], parents)
    outputs.update(zip(examples, finished.outputs(), strict=True))
    return [outputs[example] for example in sorted(outputs)]


def _of_beams(paths: Tensor, beams: Tensor) -> Tensor:
    """From [B, K, length], the paths of each example's `beams` [B, any number]."""
    return paths.gather(1, beams[:, :, None].expand(-1, -1, paths.shape[2]))


def score_paths(decoder: Decoder, paths: Sequence[list[int]]) -> Tensor:
    """[examples, paths]: each path's log-likelihood. Paths that start alike share one beam."""
    logits = decoder.first_logits[:, None]
    examples, device = len(logits), logits.device
    totals = torch.zeros(examples, len(paths), device=device)
    beam_of = dict.fromkeys(range(len(paths)), 0)
    for depth in range(max(map(len, paths))):
        steps = {path: (beam, paths[path][depth]) for path, beam in beam_of.items()}
        scored, beams, tokens = to_device(np.array([(p, *s) for p, s in steps.items()]), device).T
        totals.index_add_(1, scored, logits[:, beams, tokens] - logits.logsumexp(2)[:, beams])
        if not (going_on := {p: step for p, step in steps.items() if paths[p][depth + 1 :]}):
            break
        numbers = {step: number for number, step in enumerate(dict.fromkeys(going_on.values()))}
        beam_of = {path: numbers[step] for path, step in going_on.items()}
        extended = to_device(np.array(list(numbers)), device)
        parents, tokens = extended.T[:, None].expand(-1, examples, -1)
        logits = decoder.step(tokens, parents)
    return totals


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`. A CPU finds maxima far faster, so it searches the best blocks."""
    blocks, device = scores.shape[1] // BLOCK, scores.device
    if blocks <= count or not scores.is_cpu:
        return scores.topk(count)
    best = scores[:, : blocks * BLOCK].unflatten(1, (blocks, BLOCK)).amax(2).topk(count).indices
    within = (best[:, :, None] * BLOCK + torch.arange(BLOCK, device=device)).flatten(1)
    rest = torch.arange(blocks * BLOCK, scores.shape[1], device=device).expand(len(scores), -1)
    candidates = torch.cat([within, rest], 1)
    values, chosen = scores.gather(1, candidates).topk(count)
    return values, candidates.gather(1, chosen)
