"""Prompt tuning (Lester et al., 2021): trainable vectors before a stack's input."""

from torch import nn

from promptrig.methods.base import Method, chosen_stacks, initial_vectors
from promptrig.models.packed.forward import Steering
from promptrig.models.packed.layers import Network
from promptrig.specs import ModelSpec


class Prompt(Method):
    def __init__(self, network: Network, spec: ModelSpec) -> None:
        super().__init__()
        self.prompts = nn.ParameterDict()
        for side, stack in chosen_stacks(network, spec).items():
            self.prompts[side] = nn.Parameter(initial_vectors(stack, spec))

    def forward(self) -> tuple[Steering, Steering]:
        return Steering(self.prompts.get("encoder")), Steering(self.prompts.get("decoder"))


def build(network: Network, spec: ModelSpec) -> Method:
    return Prompt(network, spec)
