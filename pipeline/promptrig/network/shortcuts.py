"""Exact ways to skip products that a prompt, or a very short target, makes needless."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from promptrig.network.attention import attend
from promptrig.network.packing import Packing, to_device
from promptrig.network.stacks import Attention, Layer, Stack, for_products

# Folding costs a target token what projecting costs a head's size of them, and has more overhead.
FOLD_BELOW_SHARE_OF_HEAD = 1 / 8


class _OnDistinctRows(nn.Module):
    def __init__(self, layer: nn.Module, distinct: Tensor, copies: Tensor) -> None:
        super().__init__()
        self._layer, self._distinct, self._copies = layer, distinct, copies

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._layer(inputs.index_select(0, self._distinct))
        return outputs.index_select(0, self._copies)


def sharing_the_prompt(first: Layer, packing: Packing, causal: bool) -> Layer:
    """Without dropout, a prompt's rows are alike in all examples until they attend to a text."""
    positions = np.concatenate([np.arange(length) for length in packing.lengths])
    repeated = (positions < packing.lead) & (np.arange(len(positions)) >= packing.lead)
    copies = np.where(repeated, positions, np.cumsum(~repeated) - 1)
    rows = [to_device(each, packing.real.device) for each in (np.flatnonzero(~repeated), copies)]

    def shared(attention: Attention, *names: str) -> Attention:
        layers = {name: _OnDistinctRows(getattr(attention, name), *rows) for name in names}
        return replace(attention, **layers)

    own = shared(first.own, "query", "key", "value")
    if causal and first.cross:
        return replace(first, own=shared(own, "output"), cross=shared(first.cross, "query"))
    return replace(first, own=own)


def can_fold(stack: Stack, targets: Packing) -> bool:
    """Whether the targets are short enough, and the source's projections are bare matrices."""
    return targets.shape[1] <= FOLD_BELOW_SHARE_OF_HEAD * stack.head_size and all(
        isinstance(each, nn.Linear)
        and each.bias is None
        and not (each._forward_hooks or each._forward_pre_hooks)
        for layer in stack.layers
        if layer.cross
        for each in (layer.cross.key, layer.cross.value)
    )


def attend_folded(
    stack: Stack, attention: Attention, queries: Tensor, sources: Tensor, mask: Tensor | None
) -> Tensor:
    """Cross-attention of queries [B, T, H x E] on sources [B, L, D] that are never projected.

    The key matrix goes into the queries, and the value matrix comes after the weighted sum.
    """
    heads = (stack.heads, stack.head_size)
    keys, values = (
        each.get_parameter("weight").unflatten(0, heads)
        for each in (attention.key, attention.value)
    )
    wide = torch.einsum("bthe,hed->bthd", queries.unflatten(2, heads), keys)
    memory = for_products(sources)[:, None]
    mixed = attend(stack, wide.flatten(1, 2)[:, None], (memory, memory), mask).reshape(wide.shape)
    return torch.einsum("bthd,hed->bthe", mixed, values).flatten(2)
