"""Fine-tuning, of the whole backbone or of chosen layers."""

from promptrig.methods.base import Method
from promptrig.models.base import Network
from promptrig.specs import ModelSpec

SETTINGS: dict[str, object] = {}
DEFAULTS = {"all": {"learning_rate": 5e-5}, "t5": {"learning_rate": 3e-4}}

LAYERS = {
    "none": slice(0),
    "all": slice(None),
    "bottom_two": slice(2),
    "top_two": slice(-2, None),
}


def build(network: Network, spec: ModelSpec) -> Method:
    if spec.tuned_layers is None:
        for module in network.text_modules:
            module.requires_grad_(True)
    else:
        for stack, which in zip((network.encoder, network.decoder), spec.tuned_layers, strict=True):
            for layer in stack.layers[LAYERS[which]] if stack else ():
                layer.module.requires_grad_(True)
    return Method()
