"""All that the report shows of one table, as its stage stores it in pages/<target>.json."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PurePath
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter

from promptrig.claims.verdicts import Verdict
from promptrig.data.prepared import read_manifest
from promptrig.environment import git
from promptrig.errors import UserError
from promptrig.files import check_format, read_json, value_hash, write_text
from promptrig.report.inputs import Inputs
from promptrig.report.table import Sheet, Table, task_name
from promptrig.runs.folder import RunFolder
from promptrig.specs import RunSpec

TERMS = (
    "cross_entropy",
    "validation_cross_entropy",
    "cross_entropy_gradient_norm",
    "gradient_cosine",
)
# A history has these under the name of the run's auxiliary loss.
OF_A_LOSS = ("loss", "gradient_norm")
MAX_POINTS, SAMPLES, MAX_TEXT_LENGTH = 60, 3, 500

# Steps and losses.
Curve = list[tuple[float, float]]


@dataclass(frozen=True)
class Sample:
    source: str
    reference: str
    prediction: str


@dataclass(frozen=True)
class RunSummary:
    name: str
    # Runs under one heading share their test set.
    heading: str
    curves: dict[str, Curve]
    samples: list[Sample]
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Difference:
    source: str
    reference: str
    predictions: tuple[str, str]
    # The place of the prediction with the higher score.
    better: int


@dataclass(frozen=True)
class Differences:
    """Of two runs on one test set."""

    # Empty for the method to ship and its runner-up.
    claim: str
    heading: str
    names: tuple[str, str]
    # The numbers of examples on which each scores higher, and on which neither does.
    wins: tuple[int, int]
    ties: int
    examples: list[Difference]


def heading(spec: RunSpec) -> str:
    name = task_name(spec.task)
    sweep = f"by prompt {spec.kind}" if spec.kind in ("length", "position") else None
    return ", ".join(filter(None, (name, spec.variant, sweep)))


def short_name(spec: RunSpec) -> str:
    """Without what its heading says."""
    return spec.name.removeprefix("-".join(filter(None, (spec.task, spec.variant))) + "-")


def compared_runs(table: Table, verdict: Verdict) -> dict[str, list[str]]:
    """By heading, the runs behind a verdict. For a transfer, that is its source."""
    names: dict[str, list[str]] = {}
    for run in (run for key in verdict.cells for run in table.cells[key].runs):
        if run.spec.kind != "transfer":
            names.setdefault(heading(run.spec), []).append(short_name(run.spec))
    return names


def run_summaries(runs: Sequence[RunFolder]) -> list[RunSummary]:
    """Transfers are left out: there are many, and they train on one batch."""
    return [_summary(run) for run in runs if run.spec.kind != "transfer"]


def _summary(run: RunFolder) -> RunSummary:
    spec, history = run.spec, run.history()
    terms = {term: term for term in TERMS} | {
        f"auxiliary_{each}": f"{spec.loss}_{each}" for each in OF_A_LOSS
    }
    curves = {
        term: [(row["step"], row[key]) for row in history if key in row]
        for term, key in terms.items()
    }
    return RunSummary(
        name=short_name(spec),
        heading=heading(spec),
        curves={term: thinned(curve) for term, curve in curves.items() if curve},
        samples=_samples(run),
        warnings=run.record.warnings,
    )


def thinned(curve: Curve) -> Curve:
    """Means over neighbouring steps."""
    size = math.ceil(len(curve) / MAX_POINTS)
    parts = (zip(*curve[start : start + size], strict=True) for start in range(0, len(curve), size))
    return [(fmean(steps), round(fmean(losses), 4)) for steps, losses in parts]


def _samples(run: RunFolder) -> list[Sample]:
    """The first of the test set, so that nobody has picked them."""
    if run.spec.task_type == "analogy":
        asked = [row for row in run.predictions("sa") if row["position"] == "D"]
        rows = [row | {"source": "{} : {} :: {} : x".format(*row["terms"])} for row in asked]
    else:
        rows = run.predictions()
    keys = ("source", "reference", "prediction")
    return [Sample(*(shortened(row[key]) for key in keys)) for row in rows[:SAMPLES]]


def shortened(text: str) -> str:
    return (
        text if len(text) <= MAX_TEXT_LENGTH else f"{text[:MAX_TEXT_LENGTH]}\N{HORIZONTAL ELLIPSIS}"
    )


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
    origins = [run.record.provenance for run in inputs.runs]
    data = [
        f"{run.record.data.description} {run.record.provenance.data_hash}" for run in inputs.runs
    ]
    if inputs.data and not inputs.runs:
        manifest = read_manifest(inputs.data)
        data = [f"{manifest['description']} {value_hash(manifest.get('splits', manifest))}"]
    finished = max((each.finished for each in origins), default=None)
    return Provenance(
        command=f"dvc repro {stage}",
        profile=inputs.profile,
        params=_portable(params),
        commit=current_commit(),
        table_code=code,
        training_code=_sorted(each.code_hash for each in origins),
        models=_sorted(
            f"{_portable(each.model)} {each.model_revision}" for each in origins if each.model
        ),
        data=_sorted(data),
        versions=_sorted(f"{k} {v}" for each in origins for k, v in each.versions.items()),
        machines=_sorted(each.machine for each in origins),
        runs=[run.key for run in inputs.runs],
        run_seconds=round(sum(run.record.seconds for run in inputs.runs)),
        finished=f"{datetime.fromtimestamp(finished, UTC):%Y-%m-%d %H:%M} UTC" if finished else "",
    )


def current_commit() -> str:
    """Empty outside git. params.yaml is recorded whole, so a change there counts as no edit."""
    commit = git("rev-parse", "HEAD").strip()
    edits = commit and git("diff", "--name-only", "HEAD", "--", "pipeline", "stages", "dvc.yaml")
    return f"{commit}, with uncommitted edits" if edits else commit


def _portable(value: Any) -> Any:
    """A report gets passed on, and its author's folders are nobody else's business."""
    if isinstance(value, Mapping):
        return {key: _portable(each) for key, each in value.items()}
    if isinstance(value, str) and value.startswith(("/", "~")):
        return f".../{PurePath(value).name}"
    return value


def _sorted(texts: Iterable[str]) -> list[str]:
    return sorted(set(texts))


FORMAT = 1


@dataclass(frozen=True)
class Page:
    sheet: Sheet
    provenance: Provenance
    runs: list[RunSummary] = field(default_factory=list)
    # As SVG. The narrow one is for a phone, and a search has one for each pair of methods.
    figure: str = ""
    narrow_figure: str = ""
    search_figures: list[str] = field(default_factory=list)
    # By claim, and then by heading: the names of the runs that it compares.
    compared: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    differences: list[Differences] = field(default_factory=list)
    # The title of its part of the report.
    study: str = ""
    format: int = FORMAT


def write_page(path: Path, page: Page) -> None:
    write_text(path, TypeAdapter(Page).dump_json(page).decode())


def read_page(path: Path) -> Page:
    try:
        check_format(stored := read_json(path), FORMAT, path)
        return TypeAdapter(Page).validate_python(stored)
    except (FileNotFoundError, ValueError):
        raise UserError(f"{path} is missing or damaged. `dvc repro` builds it again.") from None
