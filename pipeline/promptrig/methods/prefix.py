"""Prefix tuning (Li and Liang, 2021): a small network's keys and values in each self-attention."""

from torch import Tensor, nn

from promptrig.methods.base import Method, chosen_stacks, initial_vectors
from promptrig.models.base import Network, Stack, Steering
from promptrig.specs import ModelSpec

VARIANTS = {
    "prefix_both_rand": {"prompt_position": "both", "prompt_start": "rand"},
    "prefix_both_vocab": {"prompt_position": "both", "prompt_start": "vocab"},
    "prefix_dec_rand": {"prompt_position": "decoder", "prompt_start": "rand"},
    "prefix_dec_vocab": {"prompt_position": "decoder", "prompt_start": "vocab"},
}
SETTINGS = {"prompt_length": 20}
DEFAULTS = {"all": {"learning_rate": 1e-3}}

HIDDEN_WIDTH = 800


class PrefixNetwork(nn.Module):
    def __init__(self, stack: Stack, table: Tensor) -> None:
        super().__init__()
        self.shape = (len(stack.layers), 2, stack.heads, stack.head_size)
        self.table = nn.Parameter(table)
        self.hidden = nn.Linear(table.shape[1], HIDDEN_WIDTH)
        self.output = nn.Linear(HIDDEN_WIDTH, len(stack.layers) * 2 * stack.heads * stack.head_size)

    def forward(self) -> Tensor:
        flat = self.output(self.hidden(self.table).tanh())
        return flat.unflatten(1, self.shape).permute(1, 2, 3, 0, 4)


class Prefix(Method):
    def __init__(self, network: Network, spec: ModelSpec) -> None:
        super().__init__()
        self.networks = nn.ModuleDict()
        for side, stack in chosen_stacks(network, spec).items():
            table = initial_vectors(stack, spec)
            self.networks[side] = PrefixNetwork(stack, table).to(table.device)

    def forward(self) -> tuple[Steering, Steering]:
        prefixes = {side: network() for side, network in self.networks.items()}
        return Steering(prefix=prefixes.get("encoder")), Steering(prefix=prefixes.get("decoder"))


def build(network: Network, spec: ModelSpec) -> Method:
    return Prefix(network, spec)
