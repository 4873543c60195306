"""LoRA (Hu et al., 2022) through PEFT, on the query and value projections of every attention."""

from typing import Any

from peft import LoraConfig, inject_adapter_in_model
from transformers.pytorch_utils import Conv1D

from promptrig.methods.base import Method
from promptrig.models.base import Network
from promptrig.models.projections import projection_name, query_and_value_projections
from promptrig.specs import ModelSpec

SETTINGS = {"lora_rank": 8}
DEFAULTS = {"all": {"learning_rate": 1e-3}}


class Lora(Method):
    def __init__(self, config: Any, adapted: list[str]) -> None:
        super().__init__()
        # PEFT's, for an export.
        self.config = config
        self.adapted = adapted


def lora_config(network: Network, spec: ModelSpec) -> Any:
    assert spec.lora_rank is not None
    model = network.model
    targets = list(spec.lora_targets or query_and_value_projections(network))
    short = sorted({name.rpartition(".")[2] for name in targets})
    namesakes = [name for name, _ in model.named_modules() if name.rpartition(".")[2] in short]
    return LoraConfig(
        task_type="SEQ_2_SEQ_LM" if network.encoder else "CAUSAL_LM",
        r=spec.lora_rank,
        lora_alpha=2 * spec.lora_rank,
        # Servers such as vLLM expect short names, which in a wrapper would match its towers too.
        target_modules=short if len(namesakes) == len(targets) else targets,
        # GPT-2 stores its matrices transposed.
        fan_in_fan_out=isinstance(model.get_submodule(targets[0]), Conv1D),
    )


def build(network: Network, spec: ModelSpec) -> Method:
    config = lora_config(network, spec)
    adapted = sorted(set(map(projection_name, config.target_modules)))
    inject_adapter_in_model(config, network.model)
    return Lora(config, adapted)
