"""Reading and editing params.yaml, and naming each faulty value there or in an argument."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError

from promptrig.config.comments import put_comments, take_comments
from promptrig.config.params import (
    OwnClaim,
    OwnTask,
    PaperDataSettings,
    Params,
    RunSettings,
    run_settings,
)
from promptrig.errors import UserError, suggestion
from promptrig.files import write_text
from promptrig.specs import RunSpec

# Without `patience`, which may end a run after any epoch.
MAX_EPOCHS = 10_000_000
RUN_SETTINGS = TypeAdapter(RunSettings)


def load_yaml(path: Path) -> dict[Any, Any]:
    try:
        # DVC reads the same file with this library, as YAML 1.2.
        written = YAML(typ="safe").load(path.read_bytes())
    except (OSError, YAMLError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    if not isinstance(written, dict):
        raise UserError(f"{path} must hold keys and their values.")
    return written


def read_params(path: Path) -> tuple[Params, list[str]]:
    """The params without their faulty keys, so that checking can continue, and the mistakes."""
    sound, mistakes = deepcopy(load_yaml(path)), list[str]()
    while True:
        try:
            return Params.model_validate(sound), mistakes
        except ValidationError as error:
            # Later rounds only see what the removal of a faulty key left incomplete.
            mistakes = mistakes or [describe(fault) for fault in error.errors()]
            for fault in error.errors():
                _remove(sound, fault["loc"][: -1 if fault["type"] == "missing" else None])


def describe(fault: Any) -> str:
    """One line for one of pydantic's errors."""
    place = [str(part) for part in fault["loc"] if part != "[key]"]
    key = ".".join(place)
    if fault["type"] == "extra_forbidden":
        return f"{key}: no such key. {suggestion(place[-1], _keys_of(place[:-1]))}"
    if fault["type"] == "missing":
        return f"{key}: this key is needed."
    problem = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    problem = re.sub(r"a valid dictionary.*", "keys and their values", problem)
    return f"{key}: {problem}, not {fault['input']!r:.60}."


def _keys_of(place: list[str]) -> list[str]:
    if place[:1] in (["overrides"], ["variants"]):
        return [*run_settings(), *(("method", "predictions") if place[0] == "variants" else ())]
    by_name: dict[str, Any] = {
        "own_tasks": OwnTask,
        "own_claims": OwnClaim,
        "data_overrides": PaperDataSettings,
    }
    section: Any = (
        by_name.get(place[0], Params.model_fields[place[0]].annotation) if place else Params
    )
    return list(section.model_fields)


def _remove(tree: dict[Any, Any], place: tuple[Any, ...]) -> None:
    key, rest = place[0], place[1:]
    if rest and rest[0] != "[key]" and isinstance(tree.get(key), dict):
        _remove(tree[key], rest)
    else:
        tree.pop(key, None)


def endless_run_problem(spec: RunSpec) -> str | None:
    if spec.epochs <= MAX_EPOCHS or spec.patience is not None:
        return None
    key = "transfer_steps" if spec.kind == "transfer" else "epochs"
    return f"{key}: {spec.epochs:,} is past the limit of {MAX_EPOCHS:,}."


def checked(values: dict[str, Any], *, flags: bool = False) -> dict[str, Any]:
    """The values that are not None. The error names every faulty one, as a flag if `flags`."""
    try:
        return RUN_SETTINGS.validate_python(values)
    except ValidationError as error:
        lines = [describe(fault).partition(":") for fault in error.errors()]
        message = "\n".join(f"{flag(key) if flags else key}:{rest}" for key, _, rest in lines)
        raise UserError(message) from None


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


@contextmanager
def edit_params(path: Path) -> Iterator[Any]:
    yaml = YAML()
    yaml.width = 4096
    spell_null(yaml)
    bare, comments = take_comments(path.read_text(encoding="utf-8-sig"))
    yield (params := yaml.load(bare))
    yaml.dump(params, text := io.StringIO())
    write_text(path, put_comments(text.getvalue(), comments))


def spell_null(yaml: YAML) -> None:
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
