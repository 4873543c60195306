"""The backbone as it is, with `shots` training examples in its context."""

from promptrig.methods.base import Method
from promptrig.models.base import Network
from promptrig.specs import ModelSpec

SETTINGS: dict[str, object] = {}


def build(network: Network, spec: ModelSpec) -> Method:
    return Method()
