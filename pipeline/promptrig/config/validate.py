"""Reading and editing params.yaml, and naming every mistake in it, or in a caller's arguments."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from promptrig.config import catalogue
from promptrig.config.comments import put_comments, take_comments
from promptrig.config.params import (
    MAX_EPOCHS,
    AnalogySources,
    ExtraSeeds,
    MlflowSettings,
    OwnTask,
    PaperDataSettings,
    Params,
    RunSettings,
    SearchSettings,
    Seed,
    SlurmSettings,
    given,
)
from promptrig.config.resolve import PAPER_SCOPES
from promptrig.errors import UserError, suggestion
from promptrig.files import write_text
from promptrig.methods import known_methods
from promptrig.specs import Initialisation, RunSpec, Spec

SECTIONS: dict[str, type[Spec]] = {
    "overrides": RunSettings,
    "data_overrides": PaperDataSettings,
    "own_tasks": OwnTask,
    "extra_seeds": ExtraSeeds,
    "analogy": AnalogySources,
    "mlflow": MlflowSettings,
    "slurm": SlurmSettings,
    "search": SearchSettings,
}
TASK_NAME = re.compile(r"[a-z][a-z0-9_]*")
INTERPOLATED = re.compile(r"\$\{([\w.]+)\}")
OF_A_FILE = ("validation_file", "test_file", "domain", "group", "id", "encoding", "header")
SCOPES = (*PAPER_SCOPES, "own")
# The report's files lie beside the tasks' tables.
OF_THE_REPORT = ("claims", "recommendations", "report")


def read_params(path: Path) -> tuple[Params, list[str]]:
    """The params without their faulty keys, so that checking can continue, and the mistakes."""
    try:
        # DVC reads the same file with this library, as YAML 1.2.
        written = YAML(typ="safe").load(path.read_bytes())
    except (OSError, YAMLError) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    if not isinstance(written, dict):
        raise UserError(f"{path} must hold keys and their values.")
    sound, mistakes = deepcopy(written), list[str]()
    while True:
        try:
            params = Params.model_validate(sound)
            break
        except ValidationError as error:
            # Later rounds only see what the removal of a faulty key left incomplete.
            mistakes = mistakes or [describe(fault) for fault in error.errors()]
            for fault in error.errors():
                _remove(sound, fault["loc"][: -1 if fault["type"] == "missing" else None])
    named = written.get("own_tasks")
    mistakes += _unknown_names(params, list(map(str, named)) if isinstance(named, dict) else [])
    if params.own_tasks and not written.get("own_methods"):
        mistakes.append("own_methods: name at least one method.")
    return params, mistakes + list(_own_task_mistakes(params))


def check_for_dvc(path: Path, pipeline: Path) -> None:
    """Raise the mistakes if a key that dvc.yaml loops over, or puts into a path, is among them.

    DVC reads these keys before the plan stage can check them, and fails without naming them.
    """
    if not path.is_file() or not pipeline.is_file():
        return
    named = INTERPOLATED.findall(pipeline.read_text(encoding="utf-8", errors="replace"))
    used = {key for key in named if key.partition(".")[0] in Params.model_fields}
    mistakes, written = read_params(path)[1], YAML(typ="safe").load(path.read_bytes())
    for key in sorted(used):
        first, _, second = key.partition(".")
        if first not in written:
            mistakes.append(f"{first}: this key is needed, since dvc.yaml uses it.")
        elif second and isinstance(written[first], dict) and second not in written[first]:
            mistakes.append(f"{key}: this key is needed, since dvc.yaml uses it.")
    sections = tuple(key.partition(".")[0] + end for key in used for end in ":.")
    if any(mistake.startswith(sections) for mistake in mistakes):
        mistakes = list(dict.fromkeys(mistakes))
        count = f"{len(mistakes)} mistakes" if len(mistakes) > 1 else "a mistake"
        raise UserError("\n  ".join([f"{path} has {count}:", *mistakes]))


def describe(fault: Any) -> str:
    """One line for one of pydantic's errors."""
    place = [str(part) for part in fault["loc"] if part != "[key]"]
    key = ".".join(place)
    if fault["type"] == "extra_forbidden":
        section = SECTIONS.get(place[0], Params) if len(place) > 1 else Params
        return f"{key}: no such key. {suggestion(place[-1], section.model_fields)}"
    if fault["type"] == "missing":
        return f"{key}: this key is needed."
    problem = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    problem = re.sub(r"a valid dictionary.*", "keys and their values", problem)
    return f"{key}: {problem}, not {fault['input']!r:.60}."


def _remove(tree: dict[Any, Any], place: tuple[Any, ...]) -> None:
    key, rest = place[0], place[1:]
    if rest and rest[0] != "[key]" and isinstance(tree.get(key), dict):
        _remove(tree[key], rest)
    else:
        tree.pop(key, None)


def _unknown_names(params: Params, own_tasks: list[str]) -> Iterator[str]:
    methods = known_methods()
    trained = [method for method in methods if method != "untuned"]
    lists = {
        "methods": params.methods,
        "transfer_methods": params.transfer_methods,
        "own_methods": params.own_methods,
        "extra_seeds.methods": params.extra_seeds.methods if params.extra_seeds.seeds else [],
    }
    for key, listed in lists.items():
        if len(set(listed)) < len(listed):
            yield f"{key}: a method stands twice."
        for method in listed:
            if method == "few_shot" and key != "own_methods":
                yield f"{key}: few_shot is a baseline for own_methods alone."
            elif method not in trained:
                yield f"{key}: no method {method}. {suggestion(method, trained)}"
            elif key.startswith(("transfer", "extra")) and method not in params.methods:
                yield f"{key}: {method} must be in methods too."
    seeds = params.seeds + params.extra_seeds.seeds
    if len(set(seeds)) < len(seeds):
        yield "seeds: a seed stands twice, here or in extra_seeds."
    for section, scoped in (("", params.overrides), ("search.", params.search.overrides)):
        for scope, by_method in scoped.items():
            if scope not in (scopes := [*SCOPES, *own_tasks]):
                yield f"{section}overrides.{scope}: no such task. {suggestion(scope, scopes)}"
            named = catalogue.ANALOGY_METHODS if scope == "analogy" else methods
            selectors = {"all", *named, *(f"any_{fixed['family']}" for fixed in named.values())}
            for selector, settings in by_method.items():
                key = f"{section}overrides.{scope}.{selector}"
                if selector not in selectors:
                    yield f"{key}: no such method. {suggestion(selector, selectors)}"
                elif dict(settings).get("prompt_position") and "prefix" in selector:
                    yield f"{key}.prompt_position: a prefix's position is part of its name."
    for name, sizes in params.data_overrides.items():
        for key, owner in (("history_only", "qrecc"), ("sentence_rows", "analogy")):
            if key in given(sizes) and name != owner:
                yield f"data_overrides.{name}.{key}: only {owner} has this key."


def _own_task_mistakes(params: Params) -> Iterator[str]:
    for name, task in params.own_tasks.items():
        if problem := task_name_problem(name):
            yield f"own_tasks.{name}: {problem}"
        if name.removesuffix("_search") in {*params.own_tasks, *SCOPES} - {name}:
            yield f"own_tasks.{name}: another task's table of trials has this name."
        if sum(each is not None for each in (task.file, task.hub, task.dataset)) != 1:
            yield f"own_tasks.{name}: give either file or hub, or a built-in dataset."
        elif task.dataset and (
            keys := [key for key in OF_A_FILE if getattr(task, key) is not None]
        ):
            yield f"own_tasks.{name}.{keys[0]}: a built-in dataset does not take this key."


def endless_run_problem(spec: RunSpec) -> str | None:
    if spec.epochs <= MAX_EPOCHS or spec.patience is not None:
        return None
    key = "transfer_steps" if spec.kind == "transfer" else "epochs"
    return f"{key}: {spec.epochs:,} is past the limit of {MAX_EPOCHS:,}."


def task_name_problem(name: str) -> str | None:
    if not TASK_NAME.fullmatch(name):
        return "a task's name is lower-case letters, digits and _, and starts with a letter."
    if name in SCOPES or name.startswith(("spc_", "analogy_")) or name in OF_THE_REPORT:
        return "promptrig uses this name itself. Choose another."
    return None


class Arguments(RunSettings):
    seed: Seed | None = None
    prompt_start: Initialisation | None = None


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


@contextmanager
def edit_params(path: Path) -> Iterator[Any]:
    yaml = YAML()
    yaml.width = 4096
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    bare, comments = take_comments(path.read_text(encoding="utf-8-sig"))
    yield (params := yaml.load(bare))
    yaml.dump(params, text := io.StringIO())
    write_text(path, put_comments(text.getvalue(), comments))
