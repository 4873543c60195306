"""A caller's arguments, held to the rules of params.yaml."""

from typing import Any

from pydantic import ValidationError

from promptrig.config.run_specs import Start
from promptrig.config.settings import RunSettings, Seed, given
from promptrig.config.validation import describe
from promptrig.errors import UserError


class Arguments(RunSettings):
    seed: Seed | None = None
    prompt_start: Start | None = None


def checked(values: dict[str, Any], *, flags: bool = False) -> dict[str, Any]:
    """The values that are not None. The error names every faulty one, as a flag if `flags`."""
    try:
        return given(Arguments.model_validate(values))
    except ValidationError as error:
        lines = [describe(fault).partition(":") for fault in error.errors()]
        message = "\n".join(f"{flag(key) if flags else key}:{rest}" for key, _, rest in lines)
        raise UserError(message) from None


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")
