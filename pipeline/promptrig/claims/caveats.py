"""The warnings of the runs behind a score or a verdict, in a few lines."""

from collections.abc import Iterable
from string import ascii_lowercase

from promptrig.evaluation.health import SUMMARIES, summary
from promptrig.runs.folder import RunFolder

RUNS_NAMED = 4
# Each kind of warning has the same footnote mark in every table.
MARKS = dict(zip(SUMMARIES, ascii_lowercase, strict=False))


def marks(runs: Iterable[RunFolder]) -> str:
    """Such as "a,g"."""
    return ",".join(sorted({MARKS[summary(each)] for run in runs for each in run.warnings}))


def footnotes(runs: Iterable[RunFolder]) -> dict[str, str]:
    """By mark, each kind of warning with the first runs that have it."""
    found: dict[str, dict[str, str]] = {kind: {} for kind in SUMMARIES}
    for run in runs:
        for warning in run.warnings:
            kind, _, figures = warning.partition(": ")
            found[kind][run.spec.name] = figures.partition(". ")[0].rstrip(".")
    return {MARKS[kind]: f"{kind}: {_listed(named)}." for kind, named in found.items() if named}


def _listed(figures: dict[str, str]) -> str:
    shown = [f"{name} ({text})" for name, text in figures.items()][:RUNS_NAMED]
    more = len(figures) - len(shown)
    return "; ".join(shown) + f"; and {more} more" * bool(more)
