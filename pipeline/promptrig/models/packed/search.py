"""Beam search, which finds what transformers' finds with early stopping. One beam is greedy search.

The beams of an example share one copy of the keys and values of its source, prompt and prefix.
Finished examples leave the batch.
"""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from promptrig.errors import UserError
from promptrig.models.base import Steering
from promptrig.models.packed.forward import PackedStates, Recording, run_stack
from promptrig.models.packed.layers import Attention, KeysValues, PackedNetwork, attend
from promptrig.specs import Decoding


class Decoder(Protocol):
    # [B, V]: of each example's first new token.
    first_logits: Tensor

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        """Logits [B, K, V] after each beam extends its parent beam by a token ([B, K] each)."""

    def keep(self, rows: Tensor) -> None:
        """Forget all examples but these."""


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
        self._shared = [
            (keys.contiguous(), values.contiguous()) for keys, values in recording.self_attn
        ]
        self._cross = recording.cross_attn
        self._cross_mask = source.packing.key_mask()
        # For each layer, [B, K, H, generated, E].
        self._generated: dict[int, KeysValues] = {}
        self._position = self._shared[0][0].shape[2]
        self._bias = self._stack.position_bias(self._position + steps)
        self.first_logits = network.logits(states.packing.pad(states.hidden)[:, -1].contiguous())

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        stack, flat = self._stack, tokens.flatten()
        hidden = stack.place(stack.embed(flat), torch.full_like(flat, self._position))
        for index, layer in enumerate(stack.layers):
            self_attn = partial(self._self_attention, index, parents)
            cross_attn = partial(self._cross_attention, index)
            hidden = stack.run_layer(layer, hidden, self_attn, cross_attn)
        self._position += 1
        return self._network.logits(stack.finish(hidden)).unflatten(0, tokens.shape)

    def keep(self, rows: Tensor) -> None:
        for layers in (self._shared, self._cross):
            for index, (keys, values) in enumerate(layers):
                layers[index] = keys[rows], values[rows]
        self._generated = {
            index: (keys[rows], values[rows]) for index, (keys, values) in self._generated.items()
        }
        self._cross_mask = self._cross_mask[rows]

    def _heads(self, flat: Tensor) -> Tensor:
        """[B x K, H x E] to [B, K, H, E]."""
        return flat.view(len(self._cross_mask), -1, self._stack.heads, self._stack.head_size)

    def _self_attention(
        self, index: int, parents: Tensor, attention: Attention, inputs: Tensor
    ) -> Tensor:
        queries = self._heads(attention.query(inputs)) * self._stack.attention_scale
        keys = self._heads(attention.key(inputs)).unsqueeze(3)
        values = self._heads(attention.value(inputs)).unsqueeze(3)
        if index in self._generated:
            old_keys, old_values = self._generated[index]
            if parents.shape[1] > 1:
                rows = torch.arange(len(parents), device=parents.device)[:, None]
                old_keys, old_values = old_keys[rows, parents], old_values[rows, parents]
            keys, values = torch.cat([old_keys, keys], 3), torch.cat([old_values, values], 3)
        self._generated[index] = keys, values

        shared_keys, shared_values = self._shared[index]
        shared_scores = (queries.transpose(1, 2) @ shared_keys.mT).transpose(1, 2)
        scores = torch.cat([shared_scores, (queries.unsqueeze(3) @ keys.mT).squeeze(3)], 3).float()
        if self._bias is not None:
            scores = scores + self._bias[0, :, self._position, : self._position + 1]
        weights = scores.softmax(3).to(values.dtype)
        shared, self_attn = weights.split([shared_keys.shape[2], keys.shape[3]], 3)
        from_shared = (shared.transpose(1, 2) @ shared_values).transpose(1, 2)
        return (from_shared + (self_attn.unsqueeze(3) @ values).squeeze(3)).reshape(len(inputs), -1)

    def _cross_attention(self, index: int, attention: Attention, inputs: Tensor) -> Tensor:
        queries = self._heads(attention.query(inputs)).transpose(1, 2)
        attended = attend(self._stack, queries, self._cross[index], self._cross_mask)
        return attended.transpose(1, 2).reshape(len(inputs), -1)


# Dropping examples copies the others' caches, which pays only for several at a time.
DROP_AT_SHARE = 0.2
BLOCK = 256


def beam_search(
    decoder: Decoder, decoding: Decoding, end_tokens: Sequence[int], start: Sequence[int] = ()
) -> list[list[int]]:
    """The best tokens for each example, after the forced tokens `start`, which it has read."""
    beams, forced = decoding.num_beams, len(start)
    logits = decoder.first_logits[:, None]
    if logits.isnan().any():
        raise UserError("The model's outputs are not finite. Train it at a lower learning_rate.")
    device = logits.device
    end_ids = torch.tensor(end_tokens, device=device)
    examples = list(range(len(logits)))
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in examples]
    scores = torch.zeros(len(logits), 1, device=device)
    paths = torch.zeros(len(logits), 1, 0, dtype=torch.long, device=device)

    last = max(decoding.max_new_tokens, forced + 1)
    for length in range(forced + 1, last + 1):
        totals = logits.log_softmax(2).add_(scores[:, :, None])
        if forced and length == forced + 1:
            # BART-large has the same logits before and after its forced <s>. Fine-tuning teaches
            # it that <s> comes first, so it would repeat that token and write nothing.
            totals[:, :, start[-1]] = -torch.inf
        if length <= decoding.min_new_tokens:
            totals[:, :, end_ids] = -torch.inf
        scores, parents, extended = _extend(totals, paths, beams)
        ended = (extended[:, :, -1:] == end_ids).any(2) | (length == last)

        where = ended.nonzero(as_tuple=True)
        still_open = [len(finished[example]) < beams for example in examples]
        ending = where[0].tolist()
        ends = zip(ending, scores[where].tolist(), extended[where].tolist(), strict=True)
        for row, score, path in ends:
            if still_open[row]:
                finished[examples[row]].append((score / length**decoding.length_penalty, path))
        open_rows = [row for row, example in enumerate(examples) if len(finished[example]) < beams]
        if not open_rows:
            break

        if ending:
            # The best that go on take the places of those that ended.
            totals[:, :, end_ids] = -torch.inf
            scores, parents, extended = _extend(totals, paths, beams)
        paths = extended
        if len(open_rows) <= (1 - DROP_AT_SHARE) * len(examples):
            kept = torch.tensor(open_rows, device=device)
            decoder.keep(kept)
            scores, parents, paths = scores[kept], parents[kept], paths[kept]
            examples = [examples[row] for row in open_rows]
        logits = decoder.step(paths[:, :, -1], parents)
    return [max(outputs, key=lambda output: output[0])[1] for outputs in finished]


def _extend(totals: Tensor, paths: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best continuations of each example's beams: their scores, their beams and their paths."""
    scores, candidates = top(totals.flatten(1), count)
    parents, tokens = candidates // totals.shape[2], candidates % totals.shape[2]
    rows = torch.arange(len(totals), device=totals.device)[:, None]
    return scores, parents, torch.cat([paths[rows, parents], tokens[:, :, None]], 2)


def score_paths(decoder: Decoder, paths: Sequence[list[int]]) -> Tensor:
    """[examples, paths]: each path's log-likelihood. Paths that start alike share one beam."""
    logits = decoder.first_logits[:, None]
    examples, device = len(logits), logits.device
    totals = torch.zeros(examples, len(paths), device=device)
    beam_of = dict.fromkeys(range(len(paths)), 0)
    for depth in range(max(map(len, paths))):
        steps = [(beam, paths[path][depth]) for path, beam in beam_of.items()]
        beams, tokens = torch.tensor(steps, device=device).T
        totals[:, list(beam_of)] += logits[:, beams, tokens] - logits.logsumexp(2)[:, beams]
        going_on = {
            p: step for p, step in zip(beam_of, steps, strict=True) if paths[p][depth + 1 :]
        }
        if not going_on:
            break
        numbers = {step: number for number, step in enumerate(dict.fromkeys(going_on.values()))}
        beam_of = {path: numbers[step] for path, step in going_on.items()}
        # A decoder takes a single beam to be its own parent.
        steps = list(numbers) * (2 if len(numbers) == 1 < logits.shape[1] else 1)
        parents, tokens = torch.tensor(steps, device=device).T[:, None].expand(-1, examples, -1)
        logits = decoder.step(tokens, parents)
    return totals


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`. Maxima are far quicker to find, so it searches only the best blocks."""
    blocks, device = scores.shape[1] // BLOCK, scores.device
    if blocks <= count:
        return scores.topk(count)
    best = scores[:, : blocks * BLOCK].unflatten(1, (blocks, BLOCK)).amax(2).topk(count).indices
    within = (best[:, :, None] * BLOCK + torch.arange(BLOCK, device=device)).flatten(1)
    rest = torch.arange(blocks * BLOCK, scores.shape[1], device=device).expand(len(scores), -1)
    candidates = torch.cat([within, rest], 1)
    values, chosen = scores.gather(1, candidates).topk(count)
    return values, candidates.gather(1, chosen)
