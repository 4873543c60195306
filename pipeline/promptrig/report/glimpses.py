"""A little of each run for the report: its loss curves, and its first predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from promptrig.report.names import task_name
from promptrig.runs.folder import RunFolder

TERMS = (
    *("cross_entropy", "validation_cross_entropy", "spc_loss"),
    *("cross_entropy_gradient_norm", "spc_gradient_norm", "gradient_cosine"),
)
MOST_POINTS, SAMPLES, LONGEST_TEXT = 60, 3, 500

# Steps and losses.
Curve = list[tuple[float, float]]


@dataclass(frozen=True)
class Sample:
    source: str
    reference: str
    prediction: str


@dataclass(frozen=True)
class Glimpse:
    name: str
    # Runs under one heading share their test set.
    heading: str
    curves: dict[str, Curve]
    samples: list[Sample]
    warnings: list[str] = field(default_factory=list)


def glimpses(runs: Sequence[RunFolder]) -> list[Glimpse]:
    """Transfers are left out: there are many, and they train on one batch."""
    return [_glimpse(run) for run in runs if run.spec.kind != "transfer"]


def _glimpse(run: RunFolder) -> Glimpse:
    spec, history = run.spec, run.history()
    curves = {term: [(row["step"], row[term]) for row in history if term in row] for term in TERMS}
    name = spec.task if spec.paper == "own" else task_name(spec.task)
    heading = [name, spec.variant, None if spec.kind == "main" else f"by prompt {spec.kind}"]
    return Glimpse(
        name=spec.name.removeprefix("-".join(filter(None, (spec.task, spec.variant))) + "-"),
        heading=", ".join(filter(None, heading)),
        curves={term: thinned(curve) for term, curve in curves.items() if curve},
        samples=_samples(run),
        warnings=run.warnings,
    )


def thinned(curve: Curve) -> Curve:
    """Means over neighbouring steps."""
    size = math.ceil(len(curve) / MOST_POINTS)
    parts = (zip(*curve[start : start + size], strict=True) for start in range(0, len(curve), size))
    return [(fmean(steps), round(fmean(losses), 4)) for steps, losses in parts]


def _samples(run: RunFolder) -> list[Sample]:
    """The first of the test set, so that nobody has picked them."""
    if run.spec.paper == "analogy":
        asked = [row for row in run.predictions("sa") if row["position"] == "D"]
        rows = [row | {"source": "{} : {} :: {} : x".format(*row["terms"])} for row in asked]
    else:
        rows = run.predictions()
    keys = ("source", "reference", "prediction")
    return [Sample(*(_shortened(row[key]) for key in keys)) for row in rows[:SAMPLES]]


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}\N{HORIZONTAL ELLIPSIS}"
