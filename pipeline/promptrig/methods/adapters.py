"""The methods that PEFT builds: LoRA, and any config of the user's."""

import json
from copy import deepcopy
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from promptrig.errors import UserError, suggestion
from promptrig.extensions import Adapter, Method, method
from promptrig.settings import setting

if TYPE_CHECKING:
    from promptrig.models.base import Network, Steerer, TunedModel


@method("lora")
class Lora(Method):
    """Hu et al. (2022), on the query and value projections of every attention."""

    title = "LoRA"
    defaults = {"all": {"learning_rate": 1e-3}}

    lora_rank: int = setting(8, "LoRA's rank.", ge=1, cost=True)
    # The modules that a stored run adapts. None finds the query and value projections.
    lora_targets: tuple[str, ...] | None = None

    def config(self, network: "Network") -> Any:
        from peft import LoraConfig
        from transformers.pytorch_utils import Conv1D

        from promptrig.models.adapters import query_and_value_projections

        model = network.model
        targets = list(self.lora_targets or query_and_value_projections(network))
        short = sorted({name.rpartition(".")[2] for name in targets})
        namesakes = [name for name, _ in model.named_modules() if name.rpartition(".")[2] in short]
        return LoraConfig(
            task_type="SEQ_2_SEQ_LM" if network.encoder else "CAUSAL_LM",
            r=self.lora_rank,
            lora_alpha=2 * self.lora_rank,
            # Servers such as vLLM expect short names, which in a wrapper would match its towers.
            target_modules=short if len(namesakes) == len(targets) else targets,
            # GPT-2 stores its matrices transposed.
            fan_in_fan_out=isinstance(model.get_submodule(targets[0]), Conv1D),
        )

    def build(self, network: "Network") -> "Steerer":
        from peft import inject_adapter_in_model

        from promptrig.models.adapters import projection_name
        from promptrig.models.base import Steerer

        config, built = self.config(network), Steerer()
        built.adapted = sorted(set(map(projection_name, config.target_modules)))
        inject_adapter_in_model(config, network.model)
        for module in network.model.modules():
            if hasattr(module, "lora_A"):
                # PEFT would cast each bf16 input to fp32, and autocast would cast it back.
                module.cast_input_dtype_enabled = False
        return built

    def export(self, model: "TunedModel") -> Adapter:
        tensors = {
            "base_model.model." + name.replace(".default.", "."): weight
            for name, weight in model.backbone.named_parameters()
            if weight.requires_grad
        }
        return Adapter(deepcopy(model.backbone.peft_config["default"]), tensors)


def _from_json(value: Any) -> Any:
    """As a flag gives it."""
    return json.loads(value) if isinstance(value, str) else value


@method("peft")
class Peft(Method):
    title = "PEFT"
    # The packed backend runs the layers itself, and would pass by whatever else an adapter wraps.
    names = {"peft": {"backend": "transformers"}}
    defaults = {"all": {"learning_rate": 1e-3}}
    is_tried = True

    peft: dict[str, Any] | None = setting(
        None, "The keys of a PEFT config, with its `peft_type`.", cost=True, parse=_from_json
    )

    def config(self) -> Any:
        from promptrig.models.adapters import REQUIRED, config_class

        keys = dict(self.peft or {})
        kind = config_class(keys.pop("peft_type", None))
        if unknown := sorted(keys.keys() - (known := {each.name for each in fields(kind)})):
            raise UserError(
                f"{kind.__name__} has no key {unknown[0]}. {suggestion(unknown[0], known)}"
            )
        if missing := [key for key in REQUIRED if key in known and not keys.get(key)]:
            raise UserError(f"{kind.__name__} needs {' and '.join(missing)}.")
        try:
            return kind(**keys)
        except (TypeError, ValueError) as error:
            raise UserError(f"PEFT refuses this {kind.__name__}: {error}") from None

    def virtual_tokens(self, side: str | None = None) -> int:
        """A prompt stands before the input, on whichever side reads that."""
        return 0 if side else int((self.peft or {}).get("num_virtual_tokens", 0))

    def has_key(self, setting: str, key: str) -> bool:
        return key in {each.name for each in fields(self.config())}

    def build(self, network: "Network") -> "Steerer":
        from promptrig.models.adapters import PeftSteerer

        return PeftSteerer(network, self.config())

    def export(self, model: "TunedModel") -> Adapter:
        from peft import get_peft_model_state_dict

        wrapper: Any = model.method.wrapper
        tensors = get_peft_model_state_dict(wrapper, save_embedding_layers=False)
        return Adapter(deepcopy(wrapper.active_peft_config), tensors)
