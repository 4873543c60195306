"""Prompt tuning (Lester et al., 2021): trainable vectors before a stack's input."""

from torch import nn

from promptrig.methods.base import Method, chosen_stacks, initial_vectors
from promptrig.models.base import Network, Steering
from promptrig.specs import ModelSpec

VARIANTS = {
    "prompt_rand": {"prompt_start": "rand"},
    "prompt_vocab": {"prompt_start": "vocab"},
    "prompt_text": {"prompt_start": "text"},
}
# Without a position, the prompt takes the architecture's.
SETTINGS = {"prompt_length": 20, "prompt_position": None}
DEFAULTS = {
    "all": {"learning_rate": 1e-2},
    "decoder_only": {"learning_rate": 3e-2, "spc_learning_rate": 1e-2},
    # T5's embeddings are far larger than BART's, so a prompt must move further. Its gradient from
    # the cross-entropy is also far smaller, and the SPC term's would drown it.
    "t5": {"learning_rate": 1.0, "spc_learning_rate": 1e-2, "spc_weight": 0.01},
}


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
