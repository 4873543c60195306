"""The interface between the training loop and a backend, and between a method and a backbone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from promptrig.errors import UserError
from promptrig.models.hardware import Hardware, hold_frozen_in_bf16
from promptrig.models.kernels import has_onednn, use_onednn
from promptrig.models.packed.layers import Tokens
from promptrig.specs import Decoding


@dataclass(frozen=True)
class Losses:
    """Sums, over a batch's target tokens and over its examples, so that parts of a batch add up."""

    cross_entropy: Tensor
    spc: Tensor | None = None


class ParameterCounts(NamedTuple):
    total: int
    trainable: int


class TunedModel(nn.Module, ABC):
    backbone: Any
    max_source_length: int
    backbone_dropout = True
    gradient_checkpointing = False
    bf16 = False

    @abstractmethod
    def forward(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Losses: ...

    @abstractmethod
    def search(self, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]: ...

    @abstractmethod
    def search_bytes(self, source_length: int, decoding: Decoding) -> int:
        """About how much memory one example takes in `search`."""

    @abstractmethod
    def check_target_fits(self, length: int) -> None: ...

    @abstractmethod
    def compile_feed_forward(self) -> None:
        """The blocks' only changing size is the number of tokens, and all layers share a graph."""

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
