"""LoRA (Hu et al., 2022) through PEFT, on the query and value projections of every attention."""

from typing import Any

from peft import LoraConfig, inject_adapter_in_model

from promptrig.methods.base import Method
from promptrig.models.packed.layers import Network
from promptrig.specs import ModelSpec

PROJECTIONS = {"bart": ["q_proj", "v_proj"], "t5": ["q", "v"]}


def lora_config(architecture: str, spec: ModelSpec) -> Any:
    assert spec.lora_rank is not None
    return LoraConfig(
        task_type="SEQ_2_SEQ_LM",
        r=spec.lora_rank,
        lora_alpha=2 * spec.lora_rank,
        target_modules=PROJECTIONS[architecture],
    )


def build(network: Network, spec: ModelSpec) -> Method:
    inject_adapter_in_model(lora_config(network.model.config.model_type, spec), network.model)
    return Method()
