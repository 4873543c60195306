"""The weights of a prompt, and the small network that gives a prefix its keys and values."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from promptrig.errors import UserError
from promptrig.models.base import Network, Stack, Steerer, Steering

SIDES = ("encoder", "decoder")
HIDDEN_WIDTH = 800
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}

# For a side that gets virtual tokens: its stack, and their initial vectors.
Starts = Callable[[Network, str], tuple[Stack, Tensor] | None]


class Prompts(Steerer):
    def __init__(self, network: Network, starts: Starts) -> None:
        super().__init__()
        self.prompts = nn.ParameterDict()
        for side in SIDES:
            if found := starts(network, side):
                self.prompts[side] = nn.Parameter(found[1])

    def forward(self) -> tuple[Steering, Steering]:
        return Steering(self.prompts.get("encoder")), Steering(self.prompts.get("decoder"))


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
    model, cache, stack = network.model, DynamicCache(), network.decoder
    if table.is_meta:  # A plan only counts weights, and many models cannot run without values.
        return table.new_empty(len(stack.layers), 2, stack.heads, len(table), stack.head_size)
    training = model.training
    model.eval()(inputs_embeds=table[None].to(model.dtype), cache=cache, use_cache=True)
    model.train(training)
    layers = [(layer.keys, layer.values) for layer in cache.layers]
    if len({getattr(each, "shape", None) for pair in layers for each in pair}) != 1:
        raise UserError("This model's keys and values differ in shape, so it takes no prefix.")
    return torch.stack([torch.cat(pair) for pair in layers]).float()


def _values_differ(config: Any) -> bool:
    value_size = getattr(config, "v_head_dim", None)
    return bool(
        getattr(config, "kv_lora_rank", None) or (value_size and value_size != config.head_dim)
    )


def check_takes_prefix(network: Network) -> None:
    """Every layer must keep keys and values of its own, and all of one shape."""
    config = network.decoder.module.config
    kinds = set(getattr(config, "layer_types", None) or ())
    is_recurrent = getattr(network.model, "_is_stateful", False)
    if is_recurrent or not kinds <= ATTENTION_LAYERS or getattr(config, "num_kv_shared_layers", 0):
        cause = "Some layers of this model keep no keys and values"
    elif getattr(config, "is_heterogeneous", False) or _values_differ(config):
        cause = "This model's keys and values differ in shape"
    elif any(hasattr(module, "rope_deltas") for module in network.model.children()):
        cause = "This model numbers its positions for images"
    else:
        return
    raise UserError(f"{cause}, so it takes no prefix. Choose a prompt or LoRA.")


class Prefixes(Steerer):
    def __init__(self, network: Network, starts: Starts) -> None:
        super().__init__()
        check_takes_prefix(network)
        self.networks = nn.ModuleDict()
        for side in SIDES:
            if found := starts(network, side):
                stack, table = found
                start = None if network.encoder else keys_and_values(network, table)
                self.networks[side] = PrefixNetwork(stack, table, start).to(table.device)

    def forward(self) -> tuple[Steering, Steering]:
        prefixes = {side: network() for side, network in self.networks.items()}
        return Steering(prefix=prefixes.get("encoder")), Steering(prefix=prefixes.get("decoder"))
