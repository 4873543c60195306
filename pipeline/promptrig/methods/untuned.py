"""The backbone as it is: a baseline with nothing to train."""

from promptrig.methods.base import Method
from promptrig.models.packed.layers import Network
from promptrig.specs import ModelSpec


def build(network: Network, spec: ModelSpec) -> Method:
    return Method()
