"""One pass of an encoder or decoder over whole sequences, with a prompt or a prefix."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from promptrig.errors import UserError
from promptrig.network.bart import view_bart
from promptrig.network.packing import Packing, Tokens
from promptrig.network.stacks import Attention, Network, Stack
from promptrig.network.t5 import view_t5

KeysValues = tuple[Tensor, Tensor]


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
    own_mask = _own_mask(stack, packing, steering.prefix_length, causal=source is not None)
    cross_mask = source.packing.key_mask() if source else None

    def project(attention: Attention, inputs: Tensor, layout: Packing) -> KeysValues:
        keys, values = attention.key(inputs), attention.value(inputs)
        return layout.split_heads(keys, stack.heads), layout.split_heads(values, stack.heads)

    def own(index: int, attention: Attention, inputs: Tensor) -> Tensor:
        keys, values = project(attention, inputs, packing)
        if steering.prefix is not None:
            lead = steering.prefix[index, :, None].to(keys.dtype).expand(-1, len(keys), -1, -1, -1)
            keys, values = torch.cat([lead[0], keys], 2), torch.cat([lead[1], values], 2)
        if recording:
            recording.own.append((keys, values))
        queries = packing.split_heads(attention.query(inputs), stack.heads)
        return packing.join_heads(attend(stack, queries, (keys, values), own_mask))

    def cross(attention: Attention, inputs: Tensor) -> Tensor:
        assert source is not None
        memory = project(attention, source.hidden, source.packing)
        if recording:
            recording.cross.append(memory)
        queries = packing.split_heads(attention.query(inputs), stack.heads)
        return packing.join_heads(attend(stack, queries, memory, cross_mask))

    hidden = embedded
    for index, layer in enumerate(stack.layers):
        run = partial(stack.run_layer, layer, own=partial(own, index), cross=cross)
        hidden = checkpoint(run, hidden, use_reentrant=False) if checkpointing else run(hidden)
    return States(packing, embedded, stack.finish(hidden))


def attend(stack: Stack, queries: Tensor, memory: KeysValues, mask: Tensor | None) -> Tensor:
    dropout = stack.attention_dropout if stack.module.training else 0.0
    with _kernel(queries):
        return functional.scaled_dot_product_attention(
            queries, *memory, mask, dropout, scale=stack.attention_scale
        )


def _kernel(queries: Tensor) -> AbstractContextManager[Any]:
    # On a CPU, the fused kernel's bf16 backward pass is slower than the plain one's.
    plain = queries.is_cpu and queries.dtype == torch.bfloat16 and torch.is_grad_enabled()
    return sdpa_kernel(SDPBackend.MATH) if plain else nullcontext()


def _own_mask(stack: Stack, packing: Packing, prefix_length: int, causal: bool) -> Tensor:
    length = packing.shape[1]
    if causal:
        # Padding comes last, so the causal mask hides it too.
        mask = torch.full((length, length), -torch.inf, device=packing.real.device).triu(1)
    else:
        mask = packing.key_mask()
    mask = functional.pad(mask, (prefix_length, 0))
    bias = stack.position_bias(prefix_length + length)
    # The fused kernels take only masks whose last dimension is dense.
    return mask if bias is None else (mask + bias[:, :, prefix_length:]).contiguous()
