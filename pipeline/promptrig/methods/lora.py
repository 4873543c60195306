"""LoRA (Hu et al., 2022) through PEFT, on the query and value projections of every attention."""

from typing import Any

from peft import LoraConfig, inject_adapter_in_model

from promptrig.methods.base import Method
from promptrig.models.architectures import get_architecture
from promptrig.models.base import Network
from promptrig.specs import ModelSpec

SETTINGS = {"lora_rank": 8}
DEFAULTS = {"all": {"learning_rate": 1e-3}}


def lora_config(model_type: str, spec: ModelSpec) -> Any:
    assert spec.lora_rank is not None
    architecture = get_architecture(model_type)
    return LoraConfig(
        task_type="CAUSAL_LM" if architecture.decoder_only else "SEQ_2_SEQ_LM",
        r=spec.lora_rank,
        lora_alpha=2 * spec.lora_rank,
        target_modules=list(architecture.lora_targets or ()) or "all-linear",
        # GPT-2 stores its matrices transposed.
        fan_in_fan_out=model_type == "gpt2",
    )


def build(network: Network, spec: ModelSpec) -> Method:
    inject_adapter_in_model(lora_config(network.model.config.model_type, spec), network.model)
    return Method()
