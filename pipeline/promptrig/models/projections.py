"""The attention's query and value projections, found in a model by their modules' names."""

from torch import nn
from transformers.pytorch_utils import Conv1D

from promptrig.errors import UserError
from promptrig.models.base import Network

QUERIES = ("q_proj", "q", "query", "query_proj", "project_q", "Wq", "q_b_proj", "q_gate_proj")
# Latent attention makes its keys and values with one matrix.
VALUES = ("v_proj", "v", "value", "value_proj", "project_v", "Wv", "kv_b_proj", "kv_proj")
# One matrix for queries, keys and values.
FUSED = ("c_attn", "query_key_value", "qkv_proj", "Wqkv", "qkv")


def query_and_value_projections(network: Network) -> list[str]:
    """Their full names. A vision or audio tower, which no text reaches, has none of them."""
    stacks = filter(None, (network.encoder, network.decoder))
    of_text = {
        module for stack in stacks for layer in stack.layers for module in layer.module.modules()
    }
    found = [
        name
        for name, module in network.model.named_modules()
        if module in of_text
        and isinstance(module, nn.Linear | Conv1D)
        and projection_name(name) in (*QUERIES, *VALUES, *FUSED)
    ]
    if all(projection_name(name) in VALUES for name in found):
        raise UserError(
            "This model has no attention with query and value projections, which LoRA adapts. "
            "Choose a prompt or fine-tuning."
        )
    return found


def projection_name(module: str) -> str:
    """Some models wrap each matrix in a module of its own."""
    return module.removesuffix(".linear").rpartition(".")[2]
