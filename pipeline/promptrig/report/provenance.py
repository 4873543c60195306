"""What it takes to build a table again: command, settings, code, models, data and machine."""

import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

from promptrig.data.prepared import read_manifest
from promptrig.files import value_hash
from promptrig.report.inputs import Inputs


@dataclass(frozen=True)
class Provenance:
    command: str = ""
    profile: str = ""
    # params.yaml, with an absolute path cut to its last part.
    params: dict[str, Any] = field(default_factory=dict)
    # Where the table was built. A run may be older, and then has the same fingerprint here.
    commit: str = ""
    table_code: str = ""
    training_code: list[str] = field(default_factory=list)
    # Each of these is a name, and then its revision, hash or version.
    models: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    machines: list[str] = field(default_factory=list)
    # Their keys.
    runs: list[str] = field(default_factory=list)
    run_seconds: int = 0
    finished: str = ""


def provenance(inputs: Inputs, stage: str, code: str, params: Mapping[str, Any]) -> Provenance:
    origins = [run.record["provenance"] for run in inputs.runs]
    data = [
        f"{run.record['data']['description']} {run.record['provenance']['data_hash']}"
        for run in inputs.runs
    ]
    if inputs.data and not inputs.runs:
        manifest = read_manifest(inputs.data)
        data = [f"{manifest['description']} {value_hash(manifest.get('splits', manifest))}"]
    finished = max((each["finished"] for each in origins), default=None)
    return Provenance(
        command=f"dvc repro {stage}",
        profile=inputs.profile,
        params=_portable(params),
        commit=_commit(),
        table_code=code,
        training_code=_sorted(each["code_hash"] for each in origins),
        models=_sorted(f"{_portable(each['model'])} {each['model_revision']}" for each in origins),
        data=_sorted(data),
        versions=_sorted(" ".join(pair) for each in origins for pair in each["versions"].items()),
        machines=_sorted(map(machine, origins)),
        runs=[run.key for run in inputs.runs],
        run_seconds=round(sum(each["finished"] - each["started"] for each in origins)),
        finished=f"{datetime.fromtimestamp(finished, UTC):%Y-%m-%d %H:%M} UTC" if finished else "",
    )


def machine(origin: Mapping[str, Any]) -> str:
    return "{device} in {precision}, threads: {threads}".format_map(origin)


def _commit() -> str:
    """Empty outside git. params.yaml is recorded whole, so a change there counts as no edit."""
    try:
        commit = _git("rev-parse", "HEAD")
        edits = _git("diff", "--name-only", "HEAD", "--", "pipeline", "stages", "dvc.yaml")
    except (OSError, subprocess.CalledProcessError):
        return ""
    return f"{commit}, with uncommitted edits" if edits else commit


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _portable(value: Any) -> Any:
    """A report gets passed on, and its author's folders are nobody else's business."""
    if isinstance(value, Mapping):
        return {key: _portable(each) for key, each in value.items()}
    if isinstance(value, str) and value.startswith(("/", "~")):
        return f".../{PurePath(value).name}"
    return value


def _sorted(texts: Iterable[str]) -> list[str]:
    return sorted(set(texts))
