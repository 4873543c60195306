"""The methods that add nothing to the backbone: fine-tuning, and using it as it is."""

from typing import TYPE_CHECKING, Literal

from promptrig.extensions import Method, method

if TYPE_CHECKING:
    from promptrig.models.base import Network

Layers = Literal["none", "all", "bottom_two", "top_two"]
LAYERS = {
    "none": slice(0),
    "all": slice(None),
    "bottom_two": slice(2),
    "top_two": slice(-2, None),
}


@method("finetune")
class Finetune(Method):
    defaults = {"all": {"learning_rate": 5e-5}, "t5": {"learning_rate": 3e-4}}
    is_large = True

    # Of the encoder and the decoder. None tunes everything, with the embeddings and output head.
    tuned_layers: tuple[Layers, Layers] | None = None

    def build(self, network: "Network") -> None:
        if self.tuned_layers is None:
            for module in network.text_modules:
                module.requires_grad_(True)
            return
        for stack, which in zip((network.encoder, network.decoder), self.tuned_layers, strict=True):
            for layer in stack.layers[LAYERS[which]] if stack else ():
                layer.module.requires_grad_(True)


@method("causal")
class Causal(Finetune):
    """Runs and overrides have this name for fine-tuning the analogy paper's GPT-2."""

    names = {}


@method("untuned")
class Untuned(Method):
    title = "Untuned backbone"
    trains = False


@method("few_shot")
class FewShot(Untuned):
    title = "Few-shot"
    in_context = True
