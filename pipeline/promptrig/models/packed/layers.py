"""What BART and T5 have in common, on sequences that are laid end to end without padding.

Shape letters in this package: B examples, L the longest length, N the sum of lengths, P prompt
positions, K beams, D model width, H heads, E head size, V vocabulary.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from promptrig.models.base import Layer, Network, Stack, Tokens, to_device
from promptrig.models.kernels import dropout


class _Pad(torch.autograd.Function):
    """One gather each way. The padding repeats real rows, and passes no gradient to them."""

    @staticmethod
    def forward(context: Any, packed: Tensor, rows: Tensor, slots: Tensor) -> Tensor:
        context.slots = slots
        return packed.index_select(0, rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.slots), None, None


class Packing:
    """Where each token of a batch lies, with `n_virtual` prompt positions before each sequence.

    With `padded`, the padding stays among the tokens, so that `pad` and `pack` copy nothing.
    """

    def __init__(
        self,
        sequences: Sequence[Tokens],
        n_virtual: int,
        device: torch.device,
        padded: bool = False,
    ) -> None:
        lengths = np.array([n_virtual + len(sequence) for sequence in sequences])
        self.n_virtual = n_virtual
        self.lengths: list[int] = lengths.tolist()
        self.shape = (len(sequences), int(lengths.max()))
        real = np.arange(self.shape[1]) < lengths[:, None]
        kept = np.ones_like(real) if padded else real
        positions = np.nonzero(kept)[1]
        text = np.flatnonzero(real[kept] & (positions >= n_virtual))
        tokens = np.zeros(len(positions), np.int64)
        tokens[text] = np.concatenate(sequences)
        self.real = to_device(real, device)
        self.positions = to_device(np.ascontiguousarray(positions), device)
        self.tokens = to_device(tokens, device)
        self.text = to_device(text, device)
        self._slots = self._rows = None
        if not kept.all():
            self._slots = to_device(np.flatnonzero(kept), device)
            self._rows = to_device(np.cumsum(kept) - 1, device)

    def pad(self, packed: Tensor) -> Tensor:
        """[N, ...] to [B, L, ...]. The padding is finite, and must be masked."""
        if self._slots is not None:
            packed = _Pad.apply(packed, self._rows, self._slots)
        return packed.unflatten(0, self.shape)

    def pack(self, padded: Tensor) -> Tensor:
        """[B, L, ...] to [N, ...]."""
        flat = padded.flatten(0, 1)
        return flat if self._slots is None else flat.index_select(0, self._slots)

    def key_mask(self) -> Tensor:
        """[B, 1, 1, L], to add to attention scores."""
        return for_products(torch.where(self.real, 0.0, -torch.inf))[:, None, None]


@dataclass(frozen=True)
class Attention:
    query: nn.Module
    key: nn.Module
    value: nn.Module
    output: nn.Module
    norm: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class PackedLayer(Layer):
    self_attn: Attention
    cross_attn: Attention | None
    # With its norm and residual connection.
    feed_forward: Callable[[Tensor], Tensor]


Attend = Callable[[Attention, Tensor], Tensor]


def for_products(values: Tensor) -> Tensor:
    """Autocast's own cast, made once for an input that several layers read."""
    kind = values.device.type
    return values.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else values


class PackedStack(Stack, ABC):
    layers: Sequence[PackedLayer]
    attention_scale: float
    attention_dropout: float
    hidden_dropout: float
    norm_first: bool

    @abstractmethod
    def place(self, vectors: Tensor, positions: Tensor) -> Tensor:
        """The embedding output, from token or prompt vectors [N, D] and their positions."""

    def position_bias(self, length: int) -> Tensor | None:
        """[1, H, length, length], to add to self-attention scores."""
        return None

    def finish(self, hidden: Tensor) -> Tensor:
        return hidden

    def drop(self, hidden: Tensor) -> Tensor:
        return dropout(hidden, self.hidden_dropout, self.module.training)

    def run_layer(
        self, layer: PackedLayer, hidden: Tensor, self_attn: Attend, cross_attn: Attend | None
    ) -> Tensor:
        hidden = self._attend(layer.self_attn, hidden, self_attn)
        if layer.cross_attn and cross_attn:
            hidden = self._attend(layer.cross_attn, hidden, cross_attn)
        return layer.feed_forward(hidden)

    def _attend(self, attention: Attention, hidden: Tensor, attend: Attend) -> Tensor:
        inputs = attention.norm(hidden) if self.norm_first else hidden
        hidden = hidden + self.drop(attention.output(attend(attention, for_products(inputs))))
        return hidden if self.norm_first else attention.norm(hidden)


@dataclass(frozen=True)
class PackedNetwork(Network):
    encoder: PackedStack
    decoder: PackedStack
    # The decoder's last hidden states [N, D] to logits [N, V], before any bias [1, V].
    head: Callable[[Tensor], Tensor]
    head_bias: Callable[[], Tensor | None]

    def logits(self, hidden: Tensor) -> Tensor:
        logits, bias = self.head(hidden).float(), self.head_bias()
        return logits if bias is None else logits.add_(bias)


# [B, H, L, E] each.
KeysValues = tuple[Tensor, Tensor]

# From this many scores a head, a CPU gains more by skipping padding than it loses in calls.
PER_EXAMPLE_MIN_SCORES = 80 * 80


def is_long(queries: Packing, keys: Packing) -> bool:
    return queries.real.is_cpu and queries.shape[1] * keys.shape[1] >= PER_EXAMPLE_MIN_SCORES


def after_prefix(prefix: Tensor, keys: Tensor, values: Tensor) -> KeysValues:
    """`prefix` is one layer's, [2, H, P, E]."""
    before = prefix[:, None].to(keys.dtype).expand(-1, len(keys), -1, -1, -1).unbind()
    return torch.cat([before[0], keys], 2), torch.cat([before[1], values], 2)


def by_head(states: Tensor, heads: int) -> Tensor:
    """[B, L, H x E] to [B, H, L, E]."""
    return states.unflatten(2, (heads, -1)).transpose(1, 2)


def in_groups(packed: Tensor, packing: Packing, heads: int, per_example: bool) -> list[Tensor]:
    """[N, H x E] to one padded [B, H, L, E], or else to a [1, H, L, E] for each example."""
    groups = packed[None].split(packing.lengths, 1) if per_example else [packing.pad(packed)]
    return [by_head(group, heads) for group in groups]


def attend_packed(
    stack: PackedStack,
    queries: Tensor,
    packing: Packing,
    kvs: Sequence[KeysValues],
    mask: Tensor | None,
    per_example: bool,
) -> Tensor:
    """[N, H x E] from queries of that shape, and the keys and values of each of their groups."""
    attended = []
    for group, kv in zip(in_groups(queries, packing, stack.heads, per_example), kvs, strict=True):
        group_mask = None if mask is None else mask[..., : group.shape[2], : kv[0].shape[2]]
        attended.append(attend(stack, group, kv, group_mask).transpose(1, 2))
    return (torch.cat(attended, 1)[0] if per_example else packing.pack(attended[0])).flatten(1)


def attend(stack: PackedStack, queries: Tensor, kv: KeysValues, mask: Tensor | None) -> Tensor:
    rate = stack.attention_dropout if stack.module.training else 0.0
    # A CPU's fused kernel has no dropout, and in bf16 is slower than two plain products.
    if not queries.is_cpu or (queries.dtype == torch.float32 and not rate):
        return functional.scaled_dot_product_attention(
            queries, *kv, mask, rate, scale=stack.attention_scale
        )
    keys, values = kv
    scores = (queries * stack.attention_scale) @ keys.mT
    if mask is not None:
        scores += mask.to(scores.dtype)
    return dropout(scores.softmax(3), rate, True) @ values
