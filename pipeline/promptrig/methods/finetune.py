"""Fine-tuning, of the whole backbone or of chosen layers."""

from promptrig.methods.base import Method
from promptrig.models.packed.layers import Network
from promptrig.specs import ModelSpec

LAYERS = {
    "none": slice(0),
    "all": slice(None),
    "bottom_two": slice(2),
    "top_two": slice(-2, None),
}


def build(network: Network, spec: ModelSpec) -> Method:
    if spec.tuned_layers is None:
        network.model.requires_grad_(True)
    else:
        for stack, which in zip((network.encoder, network.decoder), spec.tuned_layers, strict=True):
            for layer in stack.layers[LAYERS[which]]:
                layer.module.requires_grad_(True)
    return Method()
