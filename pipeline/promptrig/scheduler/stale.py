"""Which stages are stale and why, and what the plan says about each stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from promptrig.files import read_json
from promptrig.scheduler.dvc_adapter import Hashes, Node
from promptrig.schema import PredictArgs, Stage, planned_jobs, read_stage

PLAN = "plan"
LIST_CHANGES = {
    "jobs": "the list of runs changed",
    "runs": "the list of runs changed",
    "run_groups": "the list of runs changed",
    "specs": "the list of runs changed",
    "overrides": "the overrides changed",
    "search": "the search changed",
    "searches": "the search changed",
}


@dataclass(frozen=True)
class StaleStage:
    node: Node
    reasons: list[str]
    # DVC's cache has its outputs, so it costs nothing.
    cached: bool


def forecast(nodes: Sequence[Node]) -> list[StaleStage]:
    """The stages that may run. One is skipped after all if its inputs come out unchanged."""
    found: dict[str, StaleStage] = {}
    expected: Hashes = {}
    for node in nodes:
        earlier = [found[name] for name in node.needs if name in found]
        reasons = _own_reasons(node) if node.is_stale() else []
        if not reasons and not earlier:
            continue
        # The hash of a folder with several stages' outputs is known only once they exist.
        knowable = all(each.cached and set(each.node.outs) & set(node.deps) for each in earlier)
        outputs = node.find_cached(expected) if knowable and node.commands() else None
        expected |= outputs or {}
        if earlier and reasons != ["not built yet"]:
            more = f" and {len(earlier) - 1} more" if earlier[1:] else ""
            reasons.append(f"after {earlier[0].node.name}{more}")
        found[node.name] = StaleStage(node, reasons, cached=bool(outputs) or not node.commands())
    return list(found.values())


def planned_stage(node: Node) -> Stage | None:
    """The stage's entry in the plan. None for a stage that the user has added to dvc.yaml."""
    path = _plan_file(node)
    return read_stage(path) if path and path.is_file() else None


def devices_needed(stage: Stage | None) -> int:
    """The number of devices that the stage trains on, or 0 if it does not train."""
    if stage and isinstance(stage.args, PredictArgs) and stage.args.jobs:
        return 1
    return max((job.spec.devices_per_run for job in planned_jobs(stage)), default=0)


def is_table(node: Node) -> bool:
    return bool(_markdown_tables(node))


def table_text(node: Node) -> str:
    return "".join(page.read_text(encoding="utf-8") for page in _markdown_tables(node))


def _markdown_tables(node: Node) -> list[Path]:
    return [out for out in node.outs if out.match("tables/*.md")]


def _plan_file(node: Node) -> Path | None:
    files = (dep for dep in node.deps if dep.parts[-2:] == (PLAN, f"{node.name}.json"))
    return next(files, None)


def _own_reasons(node: Node) -> list[str]:
    """Why the stage is stale now, before any other stage has run."""
    changes = node.changes()
    if changes is None:
        return ["not built yet"]
    reasons = []
    for kind, path in changes:
        name = path.relative_to(node.folder) if path.is_relative_to(node.folder) else path
        if kind == "command":
            reasons.append("its command changed")
        elif path == _plan_file(node):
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
    if old["format"] != new["format"]:
        yield "another version of promptrig built it"
        return
    yield from _differences("", old["args"], new["args"])
    files = {tuple(file) for file in old["inputs"]} ^ {tuple(file) for file in new["inputs"]}
    yield from (f"the data file {name} changed" for name, _ in sorted(files))
    if old["code"] != new["code"]:
        yield "the code changed"


def _differences(key: str, old: Any, new: Any) -> Iterator[str]:
    """Describe each setting that differs between two versions of a stage's arguments."""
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
        yield LIST_CHANGES.get(key, f"{key} changed")
    else:
        yield f"{key} {_shown(old)} -> {_shown(new)}"


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _shown(value: Any) -> str:
    return (
        "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )
