"""The settings of a run or a data set, as a profile or a user writes them. None is "not set"."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from promptrig.config.data_specs import Spec
from promptrig.config.run_specs import Metric, Position, Precision, Scheduler


def _number(value: Any) -> Any:
    # Text is left for pydantic to read: YAML 1.1 takes 1e-05 for text.
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _share_of_steps(value: Any) -> Any:
    if value == "none":
        return 0.0
    if isinstance(value, str) and value.endswith("%"):
        return float(value[:-1]) / 100
    return _number(value)


Count = Annotated[int, Field(strict=True, ge=0)]
Positive = Annotated[int, Field(strict=True, ge=1)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
# Room for the start and end tokens, and one more.
Length = Annotated[int, Field(strict=True, ge=3)]
Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Rate = Annotated[Number, Field(gt=0)]
Share = Annotated[Rate, Field(le=1)]
Warmup = Annotated[float, BeforeValidator(_share_of_steps), Field(ge=0, lt=1)]
Switch = Annotated[bool, Field(strict=True)]


class SearchSpace(Spec):
    """The SPC paper's Table 8."""

    prompt_length: Positive | None = None
    prompt_position: Position | None = None
    learning_rate: Rate | None = None
    scheduler: Scheduler | None = None
    warmup: Warmup | None = None
    batch_size: Positive | None = None
    epochs: Positive | None = None
    num_beams: Positive | None = None


class RunSettings(SearchSpace):
    backbone: str | None = None
    backbone_revision: str | None = None
    precision: Precision | None = None
    metric: Metric | None = None
    max_source_length: Length | None = None
    max_target_length: Length | None = None
    max_new_tokens: Positive | None = None
    min_new_tokens: Count | None = None
    length_penalty: Number | None = None
    micro_batch_size: Positive | None = None
    devices_per_run: Positive | None = None
    spc_learning_rate: Rate | None = None
    spc_weight: Annotated[Number, Field(ge=0)] | None = None
    joint_clipping: Switch | None = None
    weight_decay: Annotated[Number, Field(ge=0)] | None = None
    max_gradient_norm: Rate | None = None
    backbone_dropout: Switch | None = None
    gradient_checkpointing: Switch | None = None
    compile: Switch | None = None
    validations_per_epoch: Positive | None = None
    patience: Positive | None = None
    train_share: Share | None = None
    validation_share: Share | None = None
    lora_rank: Positive | None = None
    transfer_steps: Positive | None = None
    transfer_learning_rate: Rate | None = None


class DataSettings(Spec):
    train_rows: Positive | None = None
    validation_rows: Positive | None = None
    test_rows: Positive | None = None


class PaperDataSettings(DataSettings):
    history_only: Switch | None = None
    sentence_rows: Positive | None = None


# By task or group of tasks, then by method or group of methods.
Scoped = dict[str, dict[str, RunSettings]]
DataName = Literal["qrecc", "xsum", "domains", "qqp", "mrpc", "analogy"]


def given(settings: Spec, keys: type[Spec] | None = None) -> dict[str, Any]:
    """The values that are set, of all keys or of those that `keys` declares."""
    return settings.model_dump(exclude_none=True, include=set(keys.model_fields) if keys else None)
