"""One pass of an encoder or decoder over whole sequences, with a prompt or a prefix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from promptrig.models.base import Steering, Tokens, to_device
from promptrig.models.packed.layers import (
    Attention,
    KeysValues,
    PackedLayer,
    PackedStack,
    Packing,
    after_prefix,
    attend,
    attend_packed,
    by_head,
    for_products,
    in_groups,
    is_long,
)


@dataclass(frozen=True)
class PackedStates:
    packing: Packing
    # [N, D] each: the embedding output, and the last hidden state.
    embedded: Tensor
    hidden: Tensor
    # Of sources, if known: for each example, the decoder's keys and values [layers, 2, H, L, E].
    projected: Sequence[Tensor] | None = None


@dataclass
class Recording:
    """Each layer's keys and values [B, H, L, E], with which generation continues."""

    self_attn: list[KeysValues]
    cross_attn: list[KeysValues]


def embed(
    stack: PackedStack, sequences: Sequence[Tokens], steering: Steering, is_decoder: bool = False
) -> tuple[Packing, Tensor]:
    n_virtual, device = steering.prompt_length, stack.module.embed_tokens.weight.device
    # Targets differ little in length. To skip their padding, a GPU would launch more than it saves.
    packing = Packing(sequences, n_virtual, device, padded=is_decoder and device.type != "cpu")
    # A decoder's tokens follow its prefix, as in PEFT. An encoder's keep all of BART's positions.
    first_position = steering.prefix_length if is_decoder else 0
    vectors = stack.embed(packing.tokens)
    if steering.prompt is not None:
        prompts = steering.prompt.index_select(0, packing.positions.clamp(max=n_virtual - 1))
        vectors = torch.where(packing.positions[:, None] < n_virtual, prompts, vectors)
    return packing, stack.place(vectors, packing.positions + first_position)


def run_stack(
    stack: PackedStack,
    sequences: Sequence[Tokens],
    steering: Steering,
    source: PackedStates | None = None,
    *,
    recording: Recording | None = None,
    checkpointing: bool = False,
) -> PackedStates:
    """Run an encoder or, given the encoded `source`, a decoder."""
    packing, embedded = embed(stack, sequences, steering, is_decoder=source is not None)
    self_attn = _SelfAttention(stack, packing, steering, source is not None, recording)
    cross_attn = _CrossAttention(stack, packing, source, recording) if source else None
    hidden, layers = embedded, list(stack.layers)
    if packing.n_virtual and hidden.is_cpu and not stack.module.training:
        layers[0] = sharing_the_prompt(layers[0], packing, causal=source is not None)
    for index, layer in enumerate(layers):
        source_attention = partial(cross_attn, index) if cross_attn else None
        run = partial(
            stack.run_layer, layer, self_attn=partial(self_attn, index), cross_attn=source_attention
        )
        hidden = checkpoint(run, hidden, use_reentrant=False) if checkpointing else run(hidden)
    return PackedStates(packing, embedded, stack.finish(hidden))


def project(
    stack: PackedStack, attention: Attention, inputs: Tensor, packing: Packing, per_example: bool
) -> list[KeysValues]:
    inputs = for_products(inputs)
    keys = in_groups(attention.key(inputs), packing, stack.heads, per_example)
    values = in_groups(attention.value(inputs), packing, stack.heads, per_example)
    return list(zip(keys, values, strict=True))


class _SelfAttention:
    def __init__(
        self,
        stack: PackedStack,
        packing: Packing,
        steering: Steering,
        causal: bool,
        recording: Recording | None,
    ) -> None:
        self._stack, self._packing, self._recording = stack, packing, recording
        self._prefix = () if steering.prefix is None else steering.prefix.unbind()
        self._per_example = not recording and is_long(packing, packing)
        length, n_virtual = packing.shape[1], steering.prefix_length
        mask = None
        if causal:
            # Padding comes last, so the causal mask hides it too.
            mask = torch.full((length, length), -torch.inf, device=packing.real.device).triu(1)
        elif not self._per_example:
            mask = packing.key_mask()
        mask = None if mask is None else functional.pad(mask, (n_virtual, 0))
        if (bias := stack.position_bias(n_virtual + length)) is not None:
            mask = bias[:, :, n_virtual:] if mask is None else mask + bias[:, :, n_virtual:]
        # The fused kernels take only masks whose last dimension is dense.
        self._mask = None if mask is None else for_products(mask).contiguous()

    def __call__(self, index: int, attention: Attention, inputs: Tensor) -> Tensor:
        kvs = project(self._stack, attention, inputs, self._packing, self._per_example)
        if self._prefix:
            kvs = [after_prefix(self._prefix[index], *kv) for kv in kvs]
        if self._recording:
            self._recording.self_attn += kvs
        queries = attention.query(inputs)
        return attend_packed(
            self._stack, queries, self._packing, kvs, self._mask, self._per_example
        )


class _CrossAttention:
    def __init__(
        self,
        stack: PackedStack,
        packing: Packing,
        source: PackedStates,
        recording: Recording | None,
    ) -> None:
        self._stack, self._packing, self._recording = stack, packing, recording
        self._source = source
        self._known = None if recording else source.projected
        self._folds = not recording and not self._known and can_fold(stack, packing)
        # A GPU pads the sources once, and not each layer's keys and values.
        pads = self._folds or not source.hidden.is_cpu
        self._padded = source.packing.pad(source.hidden) if pads else None
        long = not recording and not self._folds and is_long(packing, source.packing)
        self._per_example = long or bool(self._known)
        self._mask = None if self._per_example else source.packing.key_mask()

    def __call__(self, index: int, attention: Attention, inputs: Tensor) -> Tensor:
        source, queries = self._source, attention.query(inputs)
        if self._padded is not None and self._folds:
            queries = self._packing.pad(queries)
            attended = attend_folded(self._stack, attention, queries, self._padded, self._mask)
            return self._packing.pack(attended)
        if self._padded is not None:
            sources, heads = for_products(self._padded), self._stack.heads
            kvs = [
                (by_head(attention.key(sources), heads), by_head(attention.value(sources), heads))
            ]
        elif self._known:
            kvs = [(each[index, :1], each[index, 1:]) for each in self._known]
        else:
            kvs = project(self._stack, attention, source.hidden, source.packing, self._per_example)
        if self._recording:
            # Every step reads them, and a product would copy strided ones each time.
            kvs = [(keys.contiguous(), values.contiguous()) for keys, values in kvs]
            self._recording.cross_attn += kvs
        return attend_packed(
            self._stack, queries, self._packing, kvs, self._mask, self._per_example
        )


# Folding costs a target token what projecting costs a head's size of them, and has more overhead.
FOLD_BELOW_SHARE_OF_HEAD = 1 / 8


class _OnDistinctRows(nn.Module):
    def __init__(self, layer: nn.Module, distinct: Tensor, copies: Tensor) -> None:
        super().__init__()
        self._layer, self._distinct, self._copies = layer, distinct, copies

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._layer(inputs.index_select(0, self._distinct))
        return outputs.index_select(0, self._copies)


def sharing_the_prompt(first: PackedLayer, packing: Packing, causal: bool) -> PackedLayer:
    """Without dropout, a prompt's rows are alike in all examples until they attend to a text."""
    positions = np.concatenate([np.arange(length) for length in packing.lengths])
    repeated = (positions < packing.n_virtual) & (np.arange(len(positions)) >= packing.n_virtual)
    copies = np.where(repeated, positions, np.cumsum(~repeated) - 1)
    rows = [to_device(each, packing.real.device) for each in (np.flatnonzero(~repeated), copies)]

    def shared(attention: Attention, *names: str) -> Attention:
        layers = {name: _OnDistinctRows(getattr(attention, name), *rows) for name in names}
        return replace(attention, **layers)

    self_attn = shared(first.self_attn, "query", "key", "value")
    if causal and first.cross_attn:
        return replace(
            first,
            self_attn=shared(self_attn, "output"),
            cross_attn=shared(first.cross_attn, "query"),
        )
    return replace(first, self_attn=self_attn)


def can_fold(stack: PackedStack, targets: Packing) -> bool:
    """Whether the targets are short enough, and the source's projections are bare matrices."""
    return targets.shape[1] <= FOLD_BELOW_SHARE_OF_HEAD * stack.head_size and all(
        isinstance(each, nn.Linear)
        and each.bias is None
        and not (each._forward_hooks or each._forward_pre_hooks)
        for layer in stack.layers
        if layer.cross_attn
        for each in (layer.cross_attn.key, layer.cross_attn.value)
    )


def attend_folded(
    stack: PackedStack, attention: Attention, queries: Tensor, sources: Tensor, mask: Tensor | None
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
    kv = for_products(sources)[:, None]
    mixed = attend(stack, wide.flatten(1, 2)[:, None], (kv, kv), mask).reshape(wide.shape)
    return torch.einsum("bthd,hed->bthe", mixed, values).flatten(2)
