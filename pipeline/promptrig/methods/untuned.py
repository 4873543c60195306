"""The backbone as it is: a baseline with nothing to train."""

from promptrig.config.run_specs import ModelSpec
from promptrig.methods.base import Method
from promptrig.network.stacks import Network


def build(network: Network, spec: ModelSpec) -> Method:
    return Method()
