"""Sequences of unequal length laid end to end, so that only attention ever sees padding.

Shape letters, here and in the modules beside this one: B examples, L the longest length, N the
sum of lengths, P prompt positions, K beams, D model width, H heads, E head size, V vocabulary.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Tokens = NDArray[np.int32]


def to_device(values: NDArray[np.generic] | Tensor, device: torch.device) -> Tensor:
    """From pinned memory a copy waits for nothing, so the host gets batches ahead of a GPU."""
    tensor = torch.as_tensor(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class Packing:
    """Where each token of a batch lies, with `lead` prompt positions before each sequence."""

    def __init__(self, sequences: Sequence[Tokens], lead: int, device: torch.device) -> None:
        lengths = np.array([lead + len(sequence) for sequence in sequences])
        self.lead = lead
        self.lengths: list[int] = lengths.tolist()
        self.shape = (len(sequences), int(lengths.max()))
        real = np.arange(self.shape[1]) < lengths[:, None]
        positions = np.nonzero(real)[1]
        text = np.flatnonzero(positions >= lead)
        tokens = np.zeros(len(positions), np.int64)
        tokens[text] = np.concatenate(sequences)
        self.real = to_device(real, device)
        self.positions = to_device(np.ascontiguousarray(positions), device)
        self.tokens = to_device(tokens, device)
        self.text = to_device(text, device)
        self._slots = None if real.all() else to_device(np.flatnonzero(real), device)

    def pad(self, packed: Tensor) -> Tensor:
        """[N, ...] to [B, L, ...], with zeros for padding."""
        if self._slots is not None:
            zeros = packed.new_zeros(self.shape[0] * self.shape[1], *packed.shape[1:])
            packed = zeros.index_copy_(0, self._slots, packed)
        return packed.unflatten(0, self.shape)

    def pack(self, padded: Tensor) -> Tensor:
        """[B, L, ...] to [N, ...]."""
        flat = padded.flatten(0, 1)
        return flat if self._slots is None else flat.index_select(0, self._slots)

    def key_mask(self) -> Tensor:
        """[B, 1, 1, L], to add to attention scores."""
        return torch.where(self.real, 0.0, -torch.inf)[:, None, None]
