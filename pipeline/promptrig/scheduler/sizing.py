"""For `promptrig init`: how long a new study takes here, and the study that fits a given time."""

import math
from bisect import bisect_right
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from scipy.special import ndtri, stdtrit

from promptrig.claims.advice import SEEDS_TO_SHIP
from promptrig.config.params import DataSettings, Params, given
from promptrig.config.resolve import Resolver
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.evaluation.intervals import ALPHA, POWER
from promptrig.evaluation.metrics import scores_labels
from promptrig.methods import loss_pairs
from promptrig.plan.draft import Draft
from promptrig.registry import METHODS
from promptrig.runs.model import memory_shortfall
from promptrig.scheduler.dry_run import stage_runs
from promptrig.scheduler.timing import STAGE_SECONDS, DataSize, Timer
from promptrig.schema import Job
from promptrig.search import USUAL_TRIALS
from promptrig.studies import own

LONG_HOURS = 2
# Fewer training rows say too little of the whole data to be worth a search or more seeds.
ENOUGH_ROWS, FEWEST_ROWS = 200, 24
# Trials, seeds and the training rows that they need, from the best study to the least.
DESIGNS = (
    (USUAL_TRIALS, 10, math.inf),
    (USUAL_TRIALS, 5, math.inf),
    (USUAL_TRIALS, SEEDS_TO_SHIP, ENOUGH_ROWS),
    (3, SEEDS_TO_SHIP, ENOUGH_ROWS),
    (0, SEEDS_TO_SHIP, ENOUGH_ROWS),
    (0, 1, FEWEST_ROWS),
)
TRAINING_ROWS_PER_VALIDATION_ROW, FEWEST_VALIDATION_ROWS, FEWEST_TEST_ROWS = 4, 16, 50
# Standard deviations of two methods' difference, in points. The first two are those of ROUGE-2 in
# docs/findings. The last is that of two classifiers that differ on a tenth of the examples.
BETWEEN_SEEDS, BETWEEN_TEXTS, BETWEEN_LABELS = 0.7, 14, 32


def size_study(
    study: Params,
    prepared: Path,
    hours: float | None,
    trials: int | None,
    seeds: int | None,
    probe: bool = True,
) -> Params:
    """`study` has one task. Without `hours`, it keeps all its rows."""
    study = _with_design(_without_what_cannot_fit(study), trials or 0, seeds or 1)
    if not probe:
        return study
    timer = Timer()
    if hours is None:
        _say_time(_Clock(study, prepared, timer).hours(), timer)
        return study
    study, taken = _fitted(study, prepared, timer, hours, trials, seeds)
    _say_design(study, _Clock(study, prepared, timer).sized(prepared))
    say(f"It takes about {_duration(taken)} on this machine.")
    return study


def _without_what_cannot_fit(study: Params) -> Params:
    """Full fine-tuning takes several times the memory of the other methods."""
    ((name, task),) = study.own_tasks.items()
    resolver = Resolver(study)
    large = [
        each for each in study.own_methods if METHODS[resolver.methods[each]["family"]].is_large
    ]
    runs = (resolver.run(name, method, 0, on=each) for method in large for each in task.backbones)
    if not (shortfall := next(filter(None, map(memory_shortfall, runs)), None)):
        return study
    say(f"{shortfall} So own_methods leaves it out. Add it there to train on a larger machine.")
    methods = [method for method in study.own_methods if method not in large]
    return study.model_copy(update={"own_methods": methods})


def _with_design(study: Params, trials: int, seeds: int) -> Params:
    search = study.search.model_copy(update={"trials": trials})
    return study.model_copy(update={"search": search, "seeds": list(range(seeds))})


def _limits(rows: int) -> dict[str, int]:
    """Test rows decide what a study can detect, and cost less than training rows."""
    return {
        "train_rows": rows,
        "validation_rows": max(rows // TRAINING_ROWS_PER_VALIDATION_ROW, FEWEST_VALIDATION_ROWS),
        "test_rows": max(rows, FEWEST_TEST_ROWS),
    }


class _Clock:
    """The hours of a study's stages, whatever the limits on its rows."""

    def __init__(self, study: Params, prepared: Path, timer: Timer) -> None:
        (self._task,) = study.own_tasks.values()
        (draft := Draft(study)).add_study(own.STUDY)
        self._prepared, self._timer, self._planned = prepared, timer, draft.jobs[0].data
        # Idle domain stages are not in a new workspace. The plan and the report are.
        self._stages = [
            stage
            for stage in draft.stages.values()
            if self._task.domain or stage.args.step != "train_domains"
        ]

    def sized(self, folder: Path, limits: dict[str, int] | None = None) -> DataSize:
        size, limits = DataSize.of(folder), limits or given(self._task, DataSettings.model_fields)
        capped: dict[str, Any] = {key: min(getattr(size, key), n) for key, n in limits.items()}
        return size._replace(**capped)

    def hours(self, rows: int | None = None) -> float | None:
        def prepared(planned: Path) -> Path:
            return self._prepared / planned.relative_to(self._planned)

        def size_of(job: Job) -> DataSize:
            return self.sized(prepared(job.data), _limits(rows) if rows else None)

        encoded: set[Hashable] = set()
        times = [
            self._timer.seconds(job.spec, size, encoded)
            # Runs go before their trials, which can then share their probe.
            for stage in reversed(self._stages)
            for job, size in stage_runs(stage, prepared, size_of) or ()
        ]
        if None in times:
            return None
        return (STAGE_SECONDS * (len(self._stages) + 2) + sum(filter(None, times))) / 3600


def _fitted(
    study: Params, prepared: Path, timer: Timer, hours: float, trials: int | None, seeds: int | None
) -> tuple[Params, float]:
    """The best design that fits with enough rows, on as many rows as fit, and its hours."""
    whole = DataSize.of(prepared)
    every_row = int(max(whole.train_rows, whole.test_rows))
    for usual_trials, usual_seeds, needed in DESIGNS:
        design = _with_design(
            study, usual_trials if trials is None else trials, seeds or usual_seeds
        )
        clock, least = _Clock(design, prepared, timer), int(min(needed, every_row))
        if (taken := clock.hours(least)) is None:
            raise UserError(f"--hours needs the study's time. {' '.join(sorted(timer.problems))}")
        if taken <= hours:
            break
    else:
        raise UserError(
            f"Even on {least} training rows, this study takes about {_duration(taken or 0)} here. "
            "Give more --hours, or a smaller --model."
        )
    counts = range(least, every_row + 1)
    rows = counts[bisect_right(counts, hours, key=lambda count: clock.hours(count) or 0) - 1]
    ((name, task),) = study.own_tasks.items()
    limits = {key: n for key, n in _limits(rows).items() if n < getattr(whole, key)}
    tasks = {name: task.model_copy(update=limits if rows < every_row else {})}
    design = design.model_copy(update={"own_tasks": tasks})
    return design, _Clock(design, prepared, timer).hours() or 0


def _say_time(hours: float | None, timer: Timer) -> None:
    if hours is None:
        say(f"The study could not be timed. {' '.join(sorted(timer.problems))}")
        return
    say(f"The study takes about {_duration(hours)} on this machine.")
    if hours > LONG_HOURS:
        say(
            f"For a first answer sooner, repeat this command with `--hours {LONG_HOURS}` and a new "
            "folder. That trains and tests on a sample of the rows."
        )


def _say_design(study: Params, size: DataSize) -> None:
    (task,), seeds, trials = study.own_tasks.values(), len(study.seeds), study.search.trials
    search = f"a search from {trials} learning rates" if trials else "no search"
    say(
        f"params.yaml has {size.train_rows:,} training, {size.validation_rows:,} validation and "
        f"{size.test_rows:,} test rows, {search}, and {seeds} seed{'s' if seeds > 1 else ''}."
    )
    spread = BETWEEN_LABELS if scores_labels(task.metric, task.score_labels) else BETWEEN_TEXTS
    alpha = ALPHA / max(len(loss_pairs(study.own_methods)), 1)
    effect = detectable_effect(int(size.test_rows), spread, seeds, alpha)
    say(f"At best, it can detect a difference of about {effect:.1f} points between two methods.")
    if not trials or seeds < SEEDS_TO_SHIP:
        say(f"Advice to ship needs a search and {SEEDS_TO_SHIP} seeds, so it will be provisional.")


def detectable_effect(examples: int, spread: float, seeds: int, alpha: float) -> float:
    """The true difference whose interval excludes zero four times in five."""
    # Variances, with their degrees of freedom.
    terms = [(spread**2 / examples, max(examples - 1, 1))]
    if seeds > 1:
        terms.append((BETWEEN_SEEDS**2 / seeds, seeds - 1))
    margin = math.sqrt(sum(stdtrit(count, 1 - alpha / 2) ** 2 * each for each, count in terms))
    return margin + float(ndtri(POWER)) * math.sqrt(sum(each for each, _ in terms))


def _duration(hours: float) -> str:
    if hours >= LONG_HOURS:
        return f"{hours:,.1f} hours"
    minutes = math.ceil(60 * hours)
    return f"{minutes} minutes" if minutes > 1 else "a minute"
