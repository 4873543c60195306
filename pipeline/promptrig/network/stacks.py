"""What BART and T5 have in common. These are views: the weights stay in the transformers model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from promptrig.network.dropout import dropout


@dataclass(frozen=True)
class Attention:
    query: nn.Module
    key: nn.Module
    value: nn.Module
    output: nn.Module
    norm: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    module: nn.Module
    own: Attention
    cross: Attention | None
    # With its norm and residual connection.
    feed_forward: Callable[[Tensor], Tensor]


Attend = Callable[[Attention, Tensor], Tensor]


def for_products(values: Tensor) -> Tensor:
    """Autocast's own cast, made once for an input that several layers read."""
    kind = values.device.type
    return values.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else values


class Stack(ABC):
    """An encoder or a decoder."""

    module: Any
    layers: list[Layer]
    heads: int
    head_size: int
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

    def embed(self, tokens: Tensor) -> Tensor:
        return self.module.embed_tokens(tokens).float()

    def drop(self, hidden: Tensor) -> Tensor:
        return dropout(hidden, self.hidden_dropout, self.module.training)

    def run_layer(self, layer: Layer, hidden: Tensor, own: Attend, cross: Attend | None) -> Tensor:
        hidden = self._attend(layer.own, hidden, own)
        if layer.cross and cross:
            hidden = self._attend(layer.cross, hidden, cross)
        return layer.feed_forward(hidden)

    def _attend(self, attention: Attention, hidden: Tensor, attend: Attend) -> Tensor:
        inputs = attention.norm(hidden) if self.norm_first else hidden
        hidden = hidden + self.drop(attention.output(attend(attention, for_products(inputs))))
        return hidden if self.norm_first else attention.norm(hidden)


@dataclass(frozen=True)
class Network:
    model: Any
    encoder: Stack
    decoder: Stack
    # The decoder's last hidden states [N, D] to logits [N, V], before any bias [1, V].
    head: Callable[[Tensor], Tensor]
    head_bias: Callable[[], Tensor | None]
    # Every output begins with these. The first is never part of a target.
    start_tokens: tuple[int, ...]
    max_positions: int | None

    def logits(self, hidden: Tensor) -> Tensor:
        logits, bias = self.head(hidden).float(), self.head_bias()
        return logits if bias is None else logits.add_(bias)

    @property
    def width(self) -> int:
        return int(self.model.config.d_model)
