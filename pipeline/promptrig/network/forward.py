"""One pass of an encoder or decoder over whole sequences, with a prompt or a prefix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from promptrig.errors import UserError
from promptrig.network.attention import KeysValues, attend_packed, in_groups, is_long
from promptrig.network.bart import view_bart
from promptrig.network.packing import Packing, Tokens
from promptrig.network.shortcuts import attend_folded, can_fold, sharing_the_prompt
from promptrig.network.stacks import Attention, Network, Stack, for_products
from promptrig.network.t5 import view_t5


def view(model: Any) -> Network:
    views = {"bart": view_bart, "t5": view_t5}
    if model.config.model_type not in views:
        raise UserError(f"This is a {model.config.model_type} model. This needs bart or t5.")
    if not hasattr(model, "lm_head") or not model.config.is_encoder_decoder:
        raise UserError(f"A {type(model).__name__} cannot be tuned. Use AutoModelForSeq2SeqLM.")
    return views[model.config.model_type](model)


@dataclass(frozen=True)
class Steering:
    """What a method adds to one stack."""

    # [P, D]: vectors that go before the tokens.
    prompt: Tensor | None = None
    # [layers, 2, H, P, E]: keys and values that go before each self-attention's own.
    prefix: Tensor | None = None

    @property
    def prompt_length(self) -> int:
        return 0 if self.prompt is None else len(self.prompt)

    @property
    def prefix_length(self) -> int:
        return 0 if self.prefix is None else self.prefix.shape[3]


@dataclass(frozen=True)
class States:
    packing: Packing
    # [N, D] each: the embedding output, and the last hidden state.
    embedded: Tensor
    hidden: Tensor
    # Of sources, if known: for each example, the decoder's keys and values [layers, 2, H, L, E].
    projected: Sequence[Tensor] | None = None


@dataclass
class Recording:
    """Each layer's keys and values [B, H, L, E], from which generation goes on."""

    own: list[KeysValues]
    cross: list[KeysValues]


def embed(
    stack: Stack, sequences: Sequence[Tokens], steering: Steering, first_position: int = 0
) -> tuple[Packing, Tensor]:
    lead = steering.prompt_length
    packing = Packing(sequences, lead, stack.module.embed_tokens.weight.device)
    vectors = stack.embed(packing.tokens)
    if steering.prompt is not None:
        prompts = steering.prompt.index_select(0, packing.positions.clamp(max=lead - 1))
        vectors = torch.where(packing.positions[:, None] < lead, prompts, vectors)
    return packing, stack.place(vectors, packing.positions + first_position)


def run_stack(
    stack: Stack,
    sequences: Sequence[Tokens],
    steering: Steering,
    source: States | None = None,
    *,
    recording: Recording | None = None,
    checkpointing: bool = False,
) -> States:
    """Run an encoder or, given the encoded `source`, a decoder."""
    # A decoder's tokens follow its prefix, as in PEFT. An encoder's keep all of BART's positions.
    packing, embedded = embed(stack, sequences, steering, steering.prefix_length if source else 0)
    own = _SelfAttention(stack, packing, steering, source is not None, recording)
    cross = _CrossAttention(stack, packing, source, recording) if source else None
    hidden, layers = embedded, list(stack.layers)
    if packing.lead and not stack.module.training:
        layers[0] = sharing_the_prompt(layers[0], packing, causal=source is not None)
    for index, layer in enumerate(layers):
        source_attention = partial(cross, index) if cross else None
        run = partial(stack.run_layer, layer, own=partial(own, index), cross=source_attention)
        hidden = checkpoint(run, hidden, use_reentrant=False) if checkpointing else run(hidden)
    return States(packing, embedded, stack.finish(hidden))


def project(
    stack: Stack, attention: Attention, inputs: Tensor, packing: Packing, apart: bool
) -> list[KeysValues]:
    inputs = for_products(inputs)
    keys = in_groups(attention.key(inputs), packing, stack.heads, apart)
    values = in_groups(attention.value(inputs), packing, stack.heads, apart)
    return list(zip(keys, values, strict=True))


class _SelfAttention:
    def __init__(
        self,
        stack: Stack,
        packing: Packing,
        steering: Steering,
        causal: bool,
        recording: Recording | None,
    ) -> None:
        self._stack, self._packing, self._recording = stack, packing, recording
        self._prefix = steering.prefix
        self._apart = not recording and is_long(packing, packing)
        length, lead = packing.shape[1], steering.prefix_length
        mask = None
        if causal:
            # Padding comes last, so the causal mask hides it too.
            mask = torch.full((length, length), -torch.inf, device=packing.real.device).triu(1)
        elif not self._apart:
            mask = packing.key_mask()
        mask = None if mask is None else functional.pad(mask, (lead, 0))
        if (bias := stack.position_bias(lead + length)) is not None:
            mask = bias[:, :, lead:] if mask is None else mask + bias[:, :, lead:]
        # The fused kernels take only masks whose last dimension is dense.
        self._mask = None if mask is None else for_products(mask).contiguous()

    def __call__(self, index: int, attention: Attention, inputs: Tensor) -> Tensor:
        memories = project(self._stack, attention, inputs, self._packing, self._apart)
        if self._prefix is not None:
            memories = [_after(self._prefix[index], *memory) for memory in memories]
        if self._recording:
            self._recording.own += memories
        queries = attention.query(inputs)
        return attend_packed(self._stack, queries, self._packing, memories, self._mask, self._apart)


def _after(prefix: Tensor, keys: Tensor, values: Tensor) -> KeysValues:
    lead = prefix[:, None].to(keys.dtype).expand(-1, len(keys), -1, -1, -1)
    return torch.cat([lead[0], keys], 2), torch.cat([lead[1], values], 2)


class _CrossAttention:
    def __init__(
        self, stack: Stack, packing: Packing, source: States, recording: Recording | None
    ) -> None:
        self._stack, self._packing, self._recording = stack, packing, recording
        self._source = source
        self._known = None if recording else source.projected
        folds = not recording and not self._known and can_fold(stack, packing)
        self._to_fold = source.packing.pad(source.hidden) if folds else None
        long = not recording and not folds and is_long(packing, source.packing)
        self._apart = long or bool(self._known)
        self._mask = None if self._apart else source.packing.key_mask()

    def __call__(self, index: int, attention: Attention, inputs: Tensor) -> Tensor:
        source, queries = self._source, attention.query(inputs)
        if self._to_fold is not None:
            queries = self._packing.pad(queries)
            attended = attend_folded(self._stack, attention, queries, self._to_fold, self._mask)
            return self._packing.pack(attended)
        if self._known:
            memories = [(each[index, :1], each[index, 1:]) for each in self._known]
        else:
            memories = project(self._stack, attention, source.hidden, source.packing, self._apart)
        if self._recording:
            # Every step reads them, and a product would copy strided ones each time.
            memories = [(keys.contiguous(), values.contiguous()) for keys, values in memories]
            self._recording.cross += memories
        return attend_packed(self._stack, queries, self._packing, memories, self._mask, self._apart)
