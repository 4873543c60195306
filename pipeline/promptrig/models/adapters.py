"""A backbone with any adapter that PEFT builds, and the projections that our LoRA adapts."""

import warnings
from typing import Any, Self

import torch
from peft import PEFT_TYPE_TO_CONFIG_MAPPING, get_peft_model
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn
from transformers.pytorch_utils import Conv1D

from promptrig.errors import UserError, suggestion
from promptrig.models.base import Network, Steerer, Steering

# What each needs beyond a text, its answer and an optimiser.
REFUSED = {
    "ADALORA": "its training loop must move its ranks and add its own loss",
    "CARTRIDGE": "it is distilled from a long context",
    "CPT": "it needs its own token masks and loss",
    "LILY": "its router averages over a whole batch, so training would see the answers",
    "MULTITASK_PROMPT_TUNING": "it needs a task's number with every example",
    "POLY": "it needs a task's number with every example",
    "PREFIX_TUNING": "the prefix_dec methods are that, and export as it",
    "SHADOW": "it runs a second network, which needs a cache of its own",
    "XLORA": "it mixes adapters that are trained already",
}
# PEFT has no default for these, and would fail without naming them.
REQUIRED = ("adapter_layers", "adapter_len", "num_virtual_tokens", "token_indices")


def config_class(peft_type: Any) -> Any:
    known = {kind.value: config for kind, config in PEFT_TYPE_TO_CONFIG_MAPPING.items()}
    if peft_type is None:
        raise UserError("It needs a `peft_type`, as in `peft: {peft_type: IA3}`.")
    if (name := str(peft_type).upper()) not in known:
        raise UserError(f"PEFT has no peft_type {peft_type}. {suggestion(name, known)}")
    if name in REFUSED:
        raise UserError(f"{name} is not supported: {REFUSED[name]}.")
    return known[name]


class PeftSteerer(Steerer):
    """PEFT changes the backbone in place. Only a prompt's weights lie outside it."""

    wrapper: Any

    def __init__(self, network: Network, config: Any) -> None:
        super().__init__()
        config.task_type = "SEQ_2_SEQ_LM" if network.encoder else "CAUSAL_LM"
        if config.is_prompt_learning:
            # With the default of 2, PEFT would make a second half that it never uses.
            config.num_transformer_submodules = 1
        self._has_encoder, self.prompt_encoder = bool(network.encoder), None
        try:
            with warnings.catch_warnings(action="ignore"):
                wrapper = get_peft_model(network.model, config)
        except Exception as error:  # Each of its methods has its own ways to refuse a model.
            # A plan has no weights, and some methods start from their values.
            if network.model.device.type == "meta" and "meta" in str(error).lower():
                return
            reason = " ".join(str(error).split())[:300]
            raise UserError(
                f"PEFT cannot build {config.peft_type.value} on it: {reason}"
            ) from error
        # As a submodule, it would list the backbone's weights a second time.
        vars(self)["wrapper"] = wrapper
        if config.is_prompt_learning:
            self.prompt_encoder = wrapper.prompt_encoder[wrapper.active_adapter]
        layers = (
            name for name, each in network.model.named_modules() if isinstance(each, BaseTunerLayer)
        )
        self.adapted = sorted({name.rpartition(".")[2] for name in layers})

    def forward(self) -> tuple[Steering, Steering]:
        if self.prompt_encoder is None:
            return Steering(), Steering()
        table = self.prompt_encoder.embedding.weight
        prompt = Steering(
            self.prompt_encoder(torch.arange(len(table), device=table.device)[None])[0]
        )
        return (prompt, Steering()) if self._has_encoder else (Steering(), prompt)

    def train(self, mode: bool = True) -> Self:
        """An adapter's own dropout is on in training, whether or not the backbone's is."""
        for module in self.wrapper.modules() if "wrapper" in vars(self) else ():
            if isinstance(module, BaseTunerLayer):
                module.train(mode)
        return super().train(mode)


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
