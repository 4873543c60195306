"""The end of a search: rank the settings that were tried. Test scores are never read."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from promptrig.claims.advice import at_full_size
from promptrig.config.params import run_settings
from promptrig.config.validate import edit_params
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.runs.folder import RunFolder


@dataclass(frozen=True)
class Candidate:
    # Those that differ between the candidates.
    settings: dict[str, Any]
    score: float
    seeds: int


def rank(runs: Sequence[RunFolder], profile: str, task: str, method: str) -> list[Candidate]:
    """The best first, and of equal ones the earliest. `task` is named as under `overrides`."""
    tried = _comparable(
        _of_one_row([run for run in runs if _is_of(run, profile, task, method)], method)
    )
    varied = [
        key
        for key in run_settings()
        if len({repr(getattr(run.spec, key, None)) for run in tried}) > 1
    ]
    if not varied:
        raise UserError(
            f"{method} has run on {task} with {'one choice of' if tried else 'no'} settings under "
            f"the {profile} profile. Run a grid first, with `dvc exp run --queue`."
        )
    # By the settings as JSON, since some are dictionaries.
    scores: dict[str, dict[int, float]] = defaultdict(dict)
    for run in tried:
        settings = json.dumps({key: getattr(run.spec, key) for key in varied})
        scores[settings][run.spec.seed] = run.record.validation[run.spec.metric]
    candidates = [
        Candidate(json.loads(settings), fmean(seeds.values()), len(seeds))
        for settings, seeds in scores.items()
    ]
    ranked = sorted(candidates, key=lambda candidate: -candidate.score)
    # As the scores are printed.
    best = f"{ranked[0].score:.2f}"
    if (tied := sum(f"{each.score:.2f}" == best for each in ranked)) > 1:
        say(
            f"Warning: {tied} settings tie at a validation score of {best}, so the first is no "
            "better than the others. More seeds or more validation data may separate them."
        )
    return ranked


def keep_winner(params_file: Path, task: str, method: str, winner: Candidate) -> None:
    with edit_params(params_file) as params:
        place = params
        for key in ("overrides", task, method.partition("/")[0]):
            if not place.get(key):
                place[key] = {}
            place = place[key]
        place.update(winner.settings)


def _is_of(run: RunFolder, profile: str, task: str, method: str) -> bool:
    spec = run.spec
    scope = f"{spec.task}_{spec.variant}" if spec.variant else spec.task
    return (spec.profile, scope, spec.method, spec.kind) == (
        profile,
        task,
        method.partition("/")[0],
        "main",
    )


def _of_one_row(runs: list[RunFolder], row: str) -> list[RunFolder]:
    """An axis is no setting to pick. Without a size, a row means the largest."""
    named = [run for run in runs if {*row.split("/")} <= {*run.spec.row.split("/")}]
    if not any(run.spec.cell for run in named):
        return named
    named = at_full_size([run for run in named if run.spec.cell])
    if len({run.spec.backbone for run in named}) > 1:
        rows = ", ".join(sorted({run.spec.row for run in named}))
        raise UserError(f"{row} has run on several backbones. Name one of its rows: {rows}.")
    return named


def _comparable(runs: list[RunFolder]) -> list[RunFolder]:
    """Those with the latest run's data, code and metric, oldest first."""

    def basis(run: RunFolder) -> tuple[Any, ...]:
        origin = run.record.provenance
        rows = run.spec.validation_share, run.spec.min_validation_rows
        return origin.data_hash, origin.code_hash, run.spec.metric, rows

    runs = sorted(runs, key=lambda run: run.record.provenance.started)
    kept = [run for run in runs if basis(run) == basis(runs[-1])]
    if others := len({run.key for run in runs} - {run.key for run in kept}):
        say(f"Left out {others} runs with other data or code than the latest.")
    return kept
