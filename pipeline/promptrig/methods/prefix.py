"""Prefix tuning (Li and Liang, 2021): a small network's keys and values in each self-attention."""

import math

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from promptrig.errors import UserError
from promptrig.methods.base import Method, chosen_stacks, initial_vectors
from promptrig.models.base import Network, Stack, Steering
from promptrig.specs import ModelSpec

VARIANTS = {
    "prefix_both_rand": {"prompt_position": "both", "prompt_start": "rand"},
    "prefix_both_vocab": {"prompt_position": "both", "prompt_start": "vocab"},
    "prefix_dec_rand": {"prompt_position": "decoder", "prompt_start": "rand"},
    "prefix_dec_vocab": {"prompt_position": "decoder", "prompt_start": "vocab"},
    "prefix_dec_text": {"prompt_position": "decoder", "prompt_start": "text"},
}
SETTINGS = {"prompt_length": 20}
DEFAULTS = {"all": {"learning_rate": 1e-3}}

HIDDEN_WIDTH = 800


class PrefixNetwork(nn.Module):
    def __init__(self, stack: Stack, table: Tensor, start: Tensor | None = None) -> None:
        """With `start` [layers, 2, H, P, E], the network learns a change to those."""
        super().__init__()
        self.shape = (len(stack.layers), 2, stack.heads, stack.head_size)
        self.start = None
        if start is not None:
            self.shape = (len(start), 2, start.shape[2], start.shape[4])
            self.start = nn.Parameter(start)
        self.table = nn.Parameter(table)
        self.hidden = nn.Linear(table.shape[1], HIDDEN_WIDTH)
        self.output = nn.Linear(HIDDEN_WIDTH, math.prod(self.shape))
        if start is not None:
            for weight in self.output.parameters():
                nn.init.zeros_(weight)

    def forward(self) -> Tensor:
        flat = self.output(self.hidden(self.table).tanh())
        prefix = flat.unflatten(1, self.shape).permute(1, 2, 3, 0, 4)
        return prefix if self.start is None else self.start + prefix


@torch.no_grad()
def keys_and_values(network: Network, table: Tensor) -> Tensor:
    """What a decoder-only model itself computes from these vectors.

    Such a model parks spare attention on its first position. A random prefix takes that place
    without the keys that attract it, and wrecks the model's output.
    """
    model, cache = network.model, DynamicCache()
    training = model.training
    model.eval()(inputs_embeds=table[None].to(model.dtype), cache=cache, use_cache=True)
    model.train(training)
    layers = [(layer.keys, layer.values) for layer in cache.layers]
    if len({getattr(each, "shape", None) for pair in layers for each in pair}) != 1:
        raise UserError("This model's keys and values differ in shape, so it takes no prefix.")
    return torch.stack([torch.cat(pair) for pair in layers]).float()


class Prefix(Method):
    def __init__(self, network: Network, spec: ModelSpec) -> None:
        super().__init__()
        self.networks = nn.ModuleDict()
        for side, stack in chosen_stacks(network, spec).items():
            table = initial_vectors(stack, spec)
            start = None if network.encoder else keys_and_values(network, table)
            self.networks[side] = PrefixNetwork(stack, table, start).to(table.device)

    def forward(self) -> tuple[Steering, Steering]:
        prefixes = {side: network() for side, network in self.networks.items()}
        return Steering(prefix=prefixes.get("encoder")), Steering(prefix=prefixes.get("decoder"))


def build(network: Network, spec: ModelSpec) -> Method:
    return Prefix(network, spec)
