"""Attention between packed sequences: all at once with padding, or one example at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from promptrig.network.dropout import dropout
from promptrig.network.packing import Packing
from promptrig.network.stacks import Stack

# [B, H, L, E] each.
KeysValues = tuple[Tensor, Tensor]

# From this many scores a head, a CPU gains more by skipping padding than it loses in calls.
APART_FROM = 80 * 80


def is_long(queries: Packing, keys: Packing) -> bool:
    return queries.real.is_cpu and queries.shape[1] * keys.shape[1] >= APART_FROM


def in_groups(packed: Tensor, packing: Packing, heads: int, apart: bool) -> list[Tensor]:
    """[N, H x E] to one padded [B, H, L, E] or, if `apart`, a [1, H, L, E] for each example."""
    groups = packed[None].split(packing.lengths, 1) if apart else [packing.pad(packed)]
    return [group.unflatten(2, (heads, -1)).transpose(1, 2) for group in groups]


def attend_packed(
    stack: Stack,
    queries: Tensor,
    packing: Packing,
    memories: Sequence[KeysValues],
    mask: Tensor | None,
    apart: bool,
) -> Tensor:
    """[N, H x E] from queries of that shape, and the keys and values of each of their groups."""
    attended = []
    for group, memory in zip(
        in_groups(queries, packing, stack.heads, apart), memories, strict=True
    ):
        own_mask = None if mask is None else mask[..., : group.shape[2], : memory[0].shape[2]]
        attended.append(attend(stack, group, memory, own_mask).transpose(1, 2))
    return (torch.cat(attended, 1)[0] if apart else packing.pack(attended[0])).flatten(1)


def attend(stack: Stack, queries: Tensor, memory: KeysValues, mask: Tensor | None) -> Tensor:
    rate = stack.attention_dropout if stack.module.training else 0.0
    # A CPU's fused kernel has no dropout, and in bf16 is slower than two plain products.
    if not queries.is_cpu or (queries.dtype == torch.float32 and not rate):
        return functional.scaled_dot_product_attention(
            queries, *memory, mask, rate, scale=stack.attention_scale
        )
    keys, values = memory
    scores = (queries * stack.attention_scale) @ keys.mT
    if mask is not None:
        scores += mask.to(scores.dtype)
    return dropout(scores.softmax(3), rate, True) @ values
