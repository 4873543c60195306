"""Why a stage is stale, in the words of params.yaml and not of hashes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from promptrig.files import read_json
from promptrig.scheduling.planned import plan_file
from promptrig.scheduling.project import Node

WORDS = {
    "jobs": "the list of runs changed",
    "runs": "the list of runs changed",
    "run_groups": "the list of runs changed",
    "specs": "the list of runs changed",
    "overrides": "the overrides changed",
}


def own_reasons(node: Node) -> list[str]:
    """Those that do not wait for another stage to run."""
    changes = node.changes()
    if changes is None:
        return ["not built yet"]
    reasons = []
    for kind, path in changes:
        name = path.relative_to(node.folder) if path.is_relative_to(node.folder) else path
        if kind == "command":
            reasons.append("its command changed")
        elif path == plan_file(node):
            reasons += _plan_changes(node.locked_version(path), path)
        elif not path.exists():
            reasons.append(f"{name} is missing")
        else:
            reasons.append(f"{name} changed" if kind == "dep" else f"{name} is not as it was built")
    return list(dict.fromkeys(reasons)) or ["it always runs"]


def _plan_changes(locked: Path | None, present: Path) -> Iterator[str]:
    if locked is None:
        yield "its settings, data or code changed"
        return
    old, new = read_json(locked), read_json(present)
    yield from _differences("", old["args"], new["args"])
    files = {tuple(file) for file in old["inputs"]} ^ {tuple(file) for file in new["inputs"]}
    yield from (f"the data file {name} changed" for name, _ in sorted(files))
    if old["code"] != new["code"]:
        yield "the code changed"


def _differences(key: str, old: Any, new: Any) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(name, old.get(name), new.get(name))
    elif _are_records(old) and _are_records(new) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _differences(key, *pair)
    elif key == "backbone_revision":
        yield "the backbone's files or revision changed"
    elif isinstance(old, list | dict) or isinstance(new, list | dict):
        yield WORDS.get(key, f"{key} changed")
    else:
        yield f"{key} {_shown(old)} -> {_shown(new)}"


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _shown(value: Any) -> str:
    return (
        "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )
