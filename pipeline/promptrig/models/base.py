"""The interface between the training loop and a backend, and between a method and a backbone.

Shape letters: P virtual tokens, D model width, H key-value heads, E head size.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from promptrig.errors import UserError
from promptrig.extensions import LossTraining, Method
from promptrig.models.architectures import get_architecture
from promptrig.models.hardware import Hardware, set_weight_types
from promptrig.models.kernels import has_onednn, summed_cross_entropy, use_onednn
from promptrig.specs import MIN_LENGTH, Decoding, ModelSpec

TARGETS_AT_ONCE = 32
# In transformers' `labels`, a position without a loss.
IGNORED_LABEL = -100
# They ignore the attention mask, and a beam search cannot reorder their states.
RECURRENT = ("rwkv", "xlstm")

Tokens = NDArray[np.int32]


def to_device(values: NDArray[np.generic] | Tensor, device: torch.device) -> Tensor:
    """From pinned memory a copy waits for nothing, so the host gets batches ahead of a GPU."""
    tensor = torch.as_tensor(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def end_token(config: Any) -> int:
    """An encoder-decoder's. Of several, training teaches the first."""
    for part in (config, getattr(config, "decoder", None)):
        if (end := getattr(part, "eos_token_id", None)) is not None:
            return int(np.atleast_1d(end)[0])
    raise UserError("The model's config.json names no end token. Set its eos_token_id.")


def start_tokens(config: Any) -> tuple[int, ...]:
    """An encoder-decoder's outputs begin with these. The first is never part of a target."""
    first = getattr(config, "decoder_start_token_id", None)
    if first is None:  # T5Gemma's decoder starts as the Gemma that it was made from.
        decoder = getattr(config, "decoder", None)
        first = getattr(decoder, "bos_token_id", None)
    first = end_token(config) if first is None else first
    # Left to choose its own first token, BART garbles its first word.
    if get_architecture(config.model_type).starts_with_bos:
        return first, config.bos_token_id
    return (first,)


def own_end_tokens(generation_config: Any) -> tuple[int, ...]:
    ends = generation_config.eos_token_id
    return () if ends is None else tuple(np.atleast_1d(ends).tolist())


def max_positions(config: Any) -> int | None:
    """None for a model with relative positions."""
    text = config if config.is_encoder_decoder else config.get_text_config()
    return getattr(text, "max_position_embeddings", None)


@dataclass(frozen=True)
class Layer:
    module: nn.Module


class Stack:
    """An encoder or a decoder. It is a view: the weights stay in the transformers model."""

    module: Any
    layers: Sequence[Layer]
    heads: int
    head_size: int

    @property
    def token_embedding(self) -> Any:
        return self.module.get_input_embeddings()

    def embed(self, tokens: Tensor) -> Tensor:
        return self.token_embedding(tokens).float()


@dataclass(frozen=True)
class Network:
    """A backbone as a method sees it."""

    model: Any
    # None in a decoder-only model.
    encoder: Stack | None
    decoder: Stack

    @property
    def text_modules(self) -> list[nn.Module]:
        """All of the model, but for the towers that a multimodal wrapper adds."""
        config = self.model.config
        if self.encoder or config.get_text_config() is config:
            return [self.model]
        return [self.decoder.module, self.model.get_output_embeddings()]

    @property
    def can_cache(self) -> bool:
        """Whether transformers' `generate` works on it with a cache."""
        if self.encoder:  # It gives the cache as many layers as the encoder has.
            return len(self.decoder.layers) <= len(self.encoder.layers) or not hasattr(
                self.model.config, "num_decoder_layers"
            )
        return self.model.config.model_type not in RECURRENT

    @property
    def width(self) -> int:
        return int(self.decoder.token_embedding.weight.shape[1])

    @property
    def max_positions(self) -> int | None:
        return max_positions(self.model.config)

    @property
    def start_tokens(self) -> tuple[int, ...]:
        return start_tokens(self.model.config) if self.encoder else ()


@dataclass(frozen=True)
class Steering:
    """The virtual tokens that a method adds to one stack."""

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


class Steerer(nn.Module):
    """What a method builds: any weights of its own, and the virtual tokens that they give."""

    # The names of the backbone's modules that it adapts. A run records them.
    adapted: Sequence[str] = ()

    def forward(self) -> tuple[Steering, Steering]:
        """What to add to the encoder, and what to add to the decoder."""
        return Steering(), Steering()


class Sizes(NamedTuple):
    """What an auxiliary loss is built for. A decoder-only model's prompt counts as an encoder's."""

    width: int
    max_source_length: int
    max_target_length: int
    encoder_prompt_length: int
    decoder_prompt_length: int


class States(NamedTuple):
    """[batch, length, D] and [batch, length], padded on the right. Any prompt comes first."""

    encoder_embeddings: Tensor
    decoder_embeddings: Tensor
    decoder_output: Tensor
    source_mask: Tensor
    target_mask: Tensor


@dataclass(frozen=True)
class Forward:
    """What an auxiliary loss reads of a batch."""

    states: States
    # [target tokens], one example after another, and how many each example has.
    labels: Tensor
    lengths: list[int]
    _logits: Tensor
    _bias: Tensor | None

    @property
    def logits(self) -> Tensor:
        """[target tokens, vocabulary]. It is a copy, since the cross-entropy overwrites its own."""
        copy = self._logits.to(torch.float32, copy=True)
        return copy if self._bias is None else copy + self._bias

    def by_example(self, values: Tensor) -> Tensor:
        """Each example's mean of a value for each target token."""
        return _sums(values, self.lengths) / to_device(np.array(self.lengths), values.device)


def _sums(values: Tensor, lengths: Sequence[int]) -> Tensor:
    """Of consecutive parts with these lengths, in one operation."""
    parts = to_device(np.repeat(np.arange(len(lengths)), lengths), values.device)
    return values.new_zeros(len(lengths)).index_add(0, parts, values)


@dataclass(frozen=True)
class Losses:
    """Sums, over a batch's target tokens and over its examples, so that parts of a batch add up."""

    cross_entropy: Tensor
    auxiliary: Tensor | None = None


class ParameterCounts(NamedTuple):
    total: int
    trainable: int


class TunedModel(nn.Module, ABC):
    """A backbone with a method and, if asked for, an auxiliary loss. Each backend is a subclass."""

    backbone_dropout = True
    gradient_checkpointing = False
    bf16 = False

    def __init__(self, backbone: Any, spec: ModelSpec, method: Method) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False)
        self.method = method.build(self.view(backbone)) or Steerer()
        # Viewed anew, since a method may have replaced some of the backbone's modules.
        self.network = self.view(backbone)
        with torch.no_grad():
            encoder, decoder = self.method()
        self._encoder_prompt_length = encoder.prompt_length
        self._encoder_virtual = encoder.prompt_length + encoder.prefix_length
        self._decoder_virtual = decoder.prompt_length + decoder.prefix_length
        # A run's tokenizer may know better: see `TextTokenizer`.
        self.start_tokens = self.network.start_tokens
        self.end_tokens = own_end_tokens(backbone.generation_config)
        target = max(spec.max_target_length, getattr(spec, "max_new_tokens", 0))
        self.max_source_length = self.fit_source(spec.max_source_length, target)
        self.check_target_fits(spec.max_target_length)
        self.loss, self.loss_training = spec.loss or "", LossTraining()
        if declared := spec.auxiliary:
            self.loss_training = declared.training()
            prompts = (encoder.prompt_length, decoder.prompt_length)
            prompts = prompts if self.network.encoder else prompts[::-1]
            lengths = (self.max_source_length, spec.max_target_length)
            term = declared.build(Sizes(self.network.width, *lengths, *prompts))
            if hasattr(self, self.loss):
                raise UserError(f"A model has a part called {self.loss}. Rename the loss.")
            # Its weights are stored under its own name.
            setattr(self, self.loss, term.to(self.device) if isinstance(term, nn.Module) else term)

    @abstractmethod
    def view(self, backbone: Any) -> Network: ...

    @abstractmethod
    def teacher_force(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens], states: bool = False
    ) -> tuple[Tensor, States | None]:
        """Logits [target tokens, V] and, with `states`, what an auxiliary loss reads."""

    def logits_and_bias(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens], states: bool
    ) -> tuple[Tensor, Tensor | None, States | None]:
        """As `teacher_force`. A backend may leave the output head's bias to be added later."""
        logits, found = self.teacher_force(sources, targets, states)
        return logits, None, found

    def forward(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Losses:
        logits, bias, states = self.logits_and_bias(sources, targets, bool(self.loss))
        labels, auxiliary = self._labels(targets), None
        if states is not None:
            batch = Forward(states, labels, list(map(len, targets)), logits, bias)
            with torch.autocast(self.device.type, enabled=False):
                each = getattr(self, self.loss)(batch)
            if each.shape != (len(sources),):
                raise UserError(f"The loss {self.loss} must give one value for each example.")
            auxiliary = each.sum()
        return Losses(summed_cross_entropy(logits, bias, labels), auxiliary)

    @torch.no_grad()
    def log_likelihoods(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Tensor:
        """[sources, targets]: of each whole target, but for a term that a source's all share."""
        sums, pairs = [], list(product(sources, targets))
        for first in range(0, len(pairs), TARGETS_AT_ONCE):
            asked, group = zip(*pairs[first : first + TARGETS_AT_ONCE], strict=True)
            logits, _ = self.teacher_force(asked, group)
            each = functional.cross_entropy(logits.float(), self._labels(group), reduction="none")
            sums.append(_sums(each, [len(row) for row in group]))
        return -torch.cat(sums).view(len(sources), -1)

    def passes(self, sources: Sequence[Tokens]) -> list[list[int]]:
        """The rows of a batch, in the groups in which they train fastest."""
        return [list(range(len(sources)))]

    def sharing(self, sources: Sequence[Tokens]) -> AbstractContextManager[int]:
        """While only these sources are answered, what they all start with may be computed once.

        It gives the number of those tokens that take no memory in each example.
        """
        return nullcontext(0)

    def _labels(self, targets: Sequence[Tokens]) -> Tensor:
        return to_device(np.concatenate(targets).astype(np.int64), self.device)

    @abstractmethod
    def search(self, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
        """The best output for each source, without the forced start tokens."""

    @abstractmethod
    def search_bytes(self, source_length: int, decoding: Decoding) -> int:
        """About how much memory one example takes in `search`."""

    @abstractmethod
    def compile_layers(self) -> None:
        """Apply torch.compile to the blocks that repeat, so that all layers share one graph."""

    def check_target_fits(self, length: int) -> None:
        limit = self.network.max_positions
        if not self.network.encoder:
            before = self._decoder_virtual + self.max_source_length
            if limit and before + length > limit:
                raise UserError(
                    f"{before} source and {length} target tokens exceed the model's {limit} "
                    "positions. Lower max_source_length or max_target_length."
                )
        elif limit and self._decoder_virtual + length > limit:
            raise UserError(
                f"{self._decoder_virtual} prompt or prefix positions and {length} target tokens "
                f"exceed the model's {limit} positions. Lower prompt_length or max_target_length."
            )

    def output_room(self, context: int) -> int | None:
        """The most tokens of an output, after `context` tokens of examples. None is any number."""
        taken = self._decoder_virtual
        if not self.network.encoder:
            taken += context + self.max_source_length
        return limit - taken if (limit := self.network.max_positions) else None

    def source_room(self, target_length: int) -> int | None:
        """How many source tokens the model has positions for. None is any number."""
        limit, taken = self.network.max_positions, self._encoder_prompt_length
        if not self.network.encoder:
            taken = self._decoder_virtual + target_length
        if limit and limit - taken < MIN_LENGTH:
            cause = f"A prompt_length of {taken}"
            if not self.network.encoder:
                cause = f"With prompt_length and max_target_length, {taken} tokens in all, a run"
            raise UserError(f"{cause} leaves a source no room in the model's {limit} positions.")
        return limit - taken if limit else None

    def fit_source(self, wanted: int, target_length: int = 0) -> int:
        return min(wanted, self.source_room(target_length) or wanted)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def put_on(self, hardware: Hardware) -> Self:
        self.bf16 = hardware.bf16
        set_weight_types(self.backbone, hardware.bf16, matrices_only=bool(self.network.encoder))
        if hardware.device.type == "cpu" and has_onednn(hardware.bf16):
            use_onednn(self.backbone)
        return self.to(hardware.device)

    def autocast(self) -> torch.autocast:
        kind = self.device.type
        return torch.autocast(kind, torch.bfloat16, self.bf16 or torch.is_autocast_enabled(kind))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and self.backbone_dropout)
        self.method.train(mode)
        return self

    def trained_weights(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def parameter_counts(self) -> ParameterCounts:
        return ParameterCounts(
            total=sum(weight.numel() for weight in self.parameters()),
            trainable=sum(weight.numel() for weight in self.trained_weights().values()),
        )

    @torch.no_grad()
    def load_trained_weights(self, stored: Mapping[str, Tensor]) -> None:
        """A loss's own weights may follow a task's lengths, so they load as far as they overlap."""
        weights = self.trained_weights()
        of_text = {weight for each in self.network.text_modules for weight in each.parameters()}
        # An earlier release's fine-tuning also stored a wrapper's towers, which it never changed.
        towers = {n for n, w in self.backbone.named_parameters("backbone") if w not in of_text}
        for name in sorted(weights.keys() | (stored.keys() - towers)):
            if not name.startswith(("backbone.", "method.")):
                if name in weights and name in stored:
                    sizes = zip(weights[name].shape, stored[name].shape, strict=True)
                    overlap = tuple(slice(min(pair)) for pair in sizes)
                    weights[name][overlap].copy_(stored[name][overlap])
            elif name in weights and name in stored and weights[name].shape == stored[name].shape:
                weights[name].copy_(stored[name])
            else:
                raise UserError(f"The stored weights are another method's or size's: see {name}.")
