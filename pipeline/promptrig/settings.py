"""How a setting is declared. Its key in params.yaml, its flag and its line in the docs follow."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


@dataclass(frozen=True, kw_only=True)
class Traits:
    # A run that trains nothing has no settings of training, and a transfer has its target task's.
    # Those of scoring are in no run's key, so they retrain nothing.
    of: Literal["backbone", "task", "scoring", "training"] = "training"
    # Only a setting of training can be. It is False where a trial could not tell its effect.
    searchable: bool = True
    # Whether a step or a prediction takes other time or memory with it.
    cost: bool = False
    # Whether it changes only the memory that training takes, and not the gradient.
    memory_only: bool = False
    # Whether it may stand at the top level of params.yaml, and be a flag of `promptrig train`.
    top_level: bool = False
    flag: bool = True
    # From what a user wrote to a value of the setting's type. It may raise ValueError.
    parse: Callable[[Any], Any] | None = None
    # pydantic's `ge`, `lt` and so on. They hold for what users write, and not for stored runs.
    limits: dict[str, float] = field(default_factory=dict)


def setting(default: Any, help: str, **traits: Any) -> Any:
    """`traits` are those of `Traits`, and the limits `ge`, `gt`, `le` and `lt`."""
    limits: dict[str, float] = {
        key: traits.pop(key) for key in ("ge", "gt", "le", "lt") if key in traits
    }
    declared: Any = Field(default, description=help)
    declared.metadata.append(Traits(limits=limits, **traits))
    return declared


def _number(value: Any) -> Any:
    # Text is left for pydantic to read: YAML 1.1 takes 1e-05 for text.
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Integer = Annotated[int, Field(strict=True)]
Switch = Annotated[bool, Field(strict=True)]


@dataclass(frozen=True)
class Setting:
    # Without None.
    type: Any
    default: Any
    help: str
    traits: Traits

    @property
    def is_searchable(self) -> bool:
        return self.traits.searchable and self.traits.of == "training"

    @property
    def as_written(self) -> Any:
        """The type that checks a user's value."""
        strict: dict[Any, Any] = {float: Number, int: Integer, bool: Switch}
        limits: dict[str, Any] = self.traits.limits
        checked: Any = Annotated[strict.get(self.type, self.type), Field(**limits)]
        parse = self.traits.parse
        return Annotated[checked, BeforeValidator(parse)] if parse else checked


def settings_of(*owners: type[BaseModel]) -> dict[str, Setting]:
    """Their fields that were declared with `setting`."""
    return {
        name: Setting(_without_none(info), info.default, info.description or "", traits)
        for owner in owners
        for name, info in owner.model_fields.items()
        for traits in info.metadata
        if isinstance(traits, Traits)
    }


def _without_none(info: FieldInfo) -> Any:
    if get_origin(info.annotation) not in (Union, UnionType):
        return info.annotation
    return Union[tuple(each for each in get_args(info.annotation) if each is not NoneType)]  # noqa: UP007
