"""A decoder that goes on one token at a time.

The beams of an example share one copy of its source's, prompt's and prefix's keys and values.
Only those of generated tokens are kept for each beam, and reordered.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from promptrig.network.attention import KeysValues, attend
from promptrig.network.forward import Recording, States, Steering, run_stack
from promptrig.network.stacks import Attention, Network


class CachedDecoder:
    def __init__(self, network: Network, source: States, steering: Steering, steps: int) -> None:
        self._network, self._stack = network, network.decoder
        starts = [np.array(network.start_tokens, np.int32)] * source.packing.shape[0]
        recording = Recording([], [])
        states = run_stack(self._stack, starts, steering, source, recording=recording)
        self._shared = [(keys.contiguous(), values.contiguous()) for keys, values in recording.own]
        self._cross = recording.cross
        self._cross_mask = source.packing.key_mask()
        # For each layer, [B, K, H, generated, E].
        self._generated: dict[int, KeysValues] = {}
        self._position = self._shared[0][0].shape[2]
        self._bias = self._stack.position_bias(self._position + steps)
        self.first_logits = network.logits(states.packing.pad(states.hidden)[:, -1].contiguous())

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        """Logits [B, K, V] after each beam extends its parent beam by a token ([B, K] each)."""
        stack, flat = self._stack, tokens.flatten()
        hidden = stack.place(stack.embed(flat), torch.full_like(flat, self._position))
        for index, layer in enumerate(stack.layers):
            own, cross = partial(self._own, index, parents), partial(self._attend_source, index)
            hidden = stack.run_layer(layer, hidden, own, cross)
        self._position += 1
        return self._network.logits(stack.finish(hidden)).unflatten(0, tokens.shape)

    def keep(self, rows: Tensor) -> None:
        """Forget all examples but these."""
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

    def _own(self, index: int, parents: Tensor, attention: Attention, inputs: Tensor) -> Tensor:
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
        shared, own = weights.split([shared_keys.shape[2], keys.shape[3]], 3)
        from_shared = (shared.transpose(1, 2) @ shared_values).transpose(1, 2)
        return (from_shared + (own.unsqueeze(3) @ values).squeeze(3)).reshape(len(inputs), -1)

    def _attend_source(self, index: int, attention: Attention, inputs: Tensor) -> Tensor:
        queries = self._heads(attention.query(inputs)).transpose(1, 2)
        attended = attend(self._stack, queries, self._cross[index], self._cross_mask)
        return attended.transpose(1, 2).reshape(len(inputs), -1)
