"""The interface between the training loop and a backend, and between a method and a backbone.

Shape letters: P virtual tokens, D model width, H key-value heads, E head size.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from promptrig.errors import UserError
from promptrig.models.architectures import get_architecture
from promptrig.models.hardware import Hardware, hold_frozen_in_bf16
from promptrig.models.kernels import has_onednn, use_onednn
from promptrig.models.spc import SPCLoss
from promptrig.specs import Decoding, ModelSpec

# Room for a source's start and end tokens, and one more.
MIN_SOURCE_LENGTH = 3

Tokens = NDArray[np.int32]


def to_device(values: NDArray[np.generic] | Tensor, device: torch.device) -> Tensor:
    """From pinned memory a copy waits for nothing, so the host gets batches ahead of a GPU."""
    tensor = torch.as_tensor(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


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
    def width(self) -> int:
        return int(self.model.config.hidden_size)

    @property
    def max_positions(self) -> int | None:
        """None for a model with relative positions."""
        return getattr(self.model.config, "max_position_embeddings", None)

    @property
    def start_tokens(self) -> tuple[int, ...]:
        """An encoder-decoder's outputs begin with these. The first is never part of a target."""
        config = self.model.config
        # Left to choose its own first token, BART garbles its first word.
        if get_architecture(config.model_type).starts_with_bos:
            return config.decoder_start_token_id, config.bos_token_id
        return (config.decoder_start_token_id,)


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


@dataclass(frozen=True)
class Losses:
    """Sums, over a batch's target tokens and over its examples, so that parts of a batch add up."""

    cross_entropy: Tensor
    spc: Tensor | None = None


class ParameterCounts(NamedTuple):
    total: int
    trainable: int


# A method's `build`. Calling its result gives the encoder's and the decoder's `Steering`.
BuildMethod = Callable[[Network, ModelSpec], nn.Module]


class TunedModel(nn.Module, ABC):
    """A backbone with a method and, if asked for, the SPC loss. Each backend is a subclass."""

    backbone_dropout = True
    gradient_checkpointing = False
    bf16 = False

    def __init__(self, backbone: Any, spec: ModelSpec, build: BuildMethod) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False)
        self.method = build(self.view(backbone), spec)
        # Viewed anew, since a method may have replaced some of the backbone's modules.
        self.network = self.view(backbone)
        with torch.no_grad():
            encoder, decoder = self.method()
        self._encoder_prompt_length = encoder.prompt_length
        self._encoder_virtual = encoder.prompt_length + encoder.prefix_length
        self._decoder_virtual = decoder.prompt_length + decoder.prefix_length
        self.max_source_length = self.fit_source(spec.max_source_length)
        self.check_target_fits(spec.max_target_length)
        self.spc = None
        if spec.spc:
            if not self.network.encoder:
                raise UserError("The SPC loss needs an encoder-decoder model.")
            lengths = (self.max_source_length, spec.max_target_length)
            prompts = (encoder.prompt_length, decoder.prompt_length)
            self.spc = SPCLoss(self.network.width, *lengths, *prompts).to(self.device)

    @abstractmethod
    def view(self, backbone: Any) -> Network: ...

    @abstractmethod
    def forward(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Losses: ...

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

    def fit_source(self, wanted: int) -> int:
        """`wanted`, or as many source tokens as the model has positions for."""
        limit, prompt_length = self.network.max_positions, self._encoder_prompt_length
        if limit and limit - prompt_length < MIN_SOURCE_LENGTH:
            raise UserError(
                f"A prompt_length of {prompt_length} leaves a source no room in the model's "
                f"{limit} positions."
            )
        return min(wanted, limit - prompt_length) if limit else wanted

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def put_on(self, hardware: Hardware) -> Self:
        self.bf16 = hardware.bf16
        if hardware.bf16:
            hold_frozen_in_bf16(self.backbone)
        if hardware.device.type == "cpu" and has_onednn(hardware.bf16):
            use_onednn(self.backbone)
        return self.to(hardware.device)

    def autocast(self) -> torch.autocast:
        kind = self.device.type
        return torch.autocast(kind, torch.bfloat16, self.bf16 or torch.is_autocast_enabled(kind))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and self.backbone_dropout)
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
        """The SPC heads follow a task's lengths, so they load as far as they overlap."""
        weights = self.trained_weights()
        for name in sorted(weights.keys() | stored.keys()):
            if name.startswith("spc."):
                if name in weights and name in stored:
                    sizes = zip(weights[name].shape, stored[name].shape, strict=True)
                    overlap = tuple(slice(min(pair)) for pair in sizes)
                    weights[name][overlap].copy_(stored[name][overlap])
            elif name in weights and name in stored and weights[name].shape == stored[name].shape:
                weights[name].copy_(stored[name])
            else:
                raise UserError(f"The stored weights are another method's or size's: see {name}.")
