"""A search for one method's settings on validation data, and its stored record.

In the first round, every candidate trains and is judged by its cross-entropy. The range of learning
rates widens while the best lies near its edge. In the final round, the best two train a whole run
with another seed, and are scored. The better score wins, and in a tie the lower learning rate. One
that did far worse with either seed loses.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import model_validator

from promptrig.errors import UserError
from promptrig.files import check_format, read_json, value_hash
from promptrig.record import RunRecord
from promptrig.registry import LOSSES
from promptrig.settings import Spec
from promptrig.specs import Range, RunSpec, SearchSpec

FORMAT, WITHOUT_A_WINNER = 2, 1
# With these, the default range has a learning rate at every half decade.
USUAL_TRIALS = 5
# Shorter trials favour high learning rates, which are often unstable in a whole run.
FIRST_ROUND_SHARE, FEWEST_STEPS = 1 / 4, 100
# The range widens by half decades.
STEP, STEPS_BEYOND_THE_BEST, MAX_WIDENINGS = math.sqrt(10), 2, 8
FINALISTS, TIE_POINTS = 2, 1.0
UNSTABLE_FACTOR = 1.25
# A transfer's trials may take this many times its default steps, and stop after a quarter of
# them without progress.
TRANSFER_STEP_FACTOR, TRANSFER_PATIENCE = 2, 0.25
# With it, the first steps of a transfer's trial are exactly those of a shorter transfer.
CONSTANT_SCHEDULE = {"scheduler": "none", "warmup": 0.0}
SIGNIFICANT_DIGITS = 2

Settings = dict[str, Any]


class Trial(Spec):
    """What a trial reached in its last round."""

    number: int
    settings: Settings
    # Whether it trained in the final round.
    finalist: bool = False
    # A finalist's cross-entropy in the first round, which is the one to set beside the others'.
    first_cross_entropy: float | None = None
    # The run's run.json and history.jsonl.
    record: RunRecord
    history: list[dict[str, float]]
    # The error of a loss that was not finite.
    error: str | None = None

    @property
    def learning_rate(self) -> float:
        return float(self.settings["learning_rate"])

    @property
    def steps(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    @property
    def cross_entropy(self) -> float | None:
        return None if self.error else self.record.training.validation_cross_entropy

    @property
    def score(self) -> float | None:
        """None also for a trial that was judged by its cross-entropy alone."""
        return None if self.error else self.record.validation.get(self.record.config.metric)

    @property
    def got_worse(self) -> bool:
        """It diverged, or never did better on validation data than before training."""
        loss = self.cross_entropy
        return loss is None or loss >= self.history[0]["validation_cross_entropy"]

    @property
    def failed(self) -> bool:
        return self.got_worse or self.record.training.unbeaten_cross_entropy is not None

    @property
    def status(self) -> str:
        return "failed" if self.failed else "finished" if self.finalist else "stopped early"


class Search(Spec):
    format: int = FORMAT
    # The run that the trials vary.
    spec: RunSpec
    search: SearchSpec
    trials: list[Trial]
    # The winner's number.
    best: int

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            check_format(stored := read_json(path), FORMAT, path, earlier=[WITHOUT_A_WINNER])
            return cls.model_validate(stored)
        except (FileNotFoundError, LookupError, ValueError):
            raise UserError(f"{path} is missing or damaged. `dvc repro` builds it again.") from None

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        """Format 1 names no winner. It was the finalist with the best score."""
        if not isinstance(stored, dict) or stored.get("format") != WITHOUT_A_WINNER:
            return stored
        is_transfer = stored["spec"]["kind"] == "transfer"

        def rank(trial: Trial) -> tuple[Any, ...]:
            score = 0 if is_transfer else trial.score or 0
            return not trial.error, not trial.failed, trial.finalist, score, -_loss(trial)

        best = max(map(Trial.model_validate, stored["trials"]), key=rank)
        return stored | {"format": FORMAT, "best": best.number}

    @property
    def key(self) -> str:
        """The hash of its trials' settings, data and code."""
        return value_hash([trial.record.key for trial in self.trials])

    @property
    def winner(self) -> Trial:
        return next(trial for trial in self.trials if trial.number == self.best)

    @property
    def chosen(self) -> Settings:
        """What replaces the run's own settings."""
        winner = self.winner
        if self.spec.kind != "transfer":
            return winner.settings
        steps = self.spec.epochs if winner.error else winner.record.training.best_step
        return winner.settings | {"epochs": steps} | CONSTANT_SCHEDULE

    def warnings(self) -> Iterator[str]:
        name, winner = self.spec.search_name, self.winner
        if winner.failed:
            yield f"Every trial of {name} failed, so its settings are only the least bad."
            return
        for key, value in winner.settings.items():
            tried = {trial.settings[key] for trial in self.trials}
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if is_number and len(tried) > 1 and value in (min(tried), max(tried)):
                edge = "lowest" if value == min(tried) else "highest"
                yield (
                    f"The best {key} for {name}, {value:g}, is the {edge} that was tried. "
                    "A better one may lie beyond the edge of the range."
                )


# The length of a trial


def training_steps(spec: RunSpec, train_rows: float) -> int:
    """The number of optimiser steps, without early stopping."""
    steps = spec.epochs * math.ceil(spec.training_rows(train_rows) / spec.batch_size)
    return math.ceil(steps * (spec.step_share or 1))


def _first_round(spec: RunSpec, search: SearchSpec, train_rows: float) -> RunSpec:
    # Greedy decoding ranks the trials at a fraction of the cost of beams.
    changes: Settings = {"num_beams": 1, "loss_only": True, "trial": 0}
    if spec.kind == "transfer":
        steps = TRANSFER_STEP_FACTOR * spec.epochs
        limits = {"epochs": steps, "patience": math.ceil(TRANSFER_PATIENCE * steps)}
        return spec.model_copy(update=changes | limits | CONSTANT_SCHEDULE)
    changes["train_share"] = search.share * spec.train_share
    changes["validation_share"] = min(search.share, spec.validation_share)
    whole = spec.model_copy(update=changes)
    share = max(FIRST_ROUND_SHARE, FEWEST_STEPS / training_steps(whole, train_rows))
    return whole.model_copy(update={"step_share": share if share < 1 else None})


def _final_round(first: RunSpec) -> RunSpec:
    """Its own seed shows a setting that was only lucky in the first round."""
    return first.model_copy(update={"seed": first.seed + 1, "step_share": None, "loss_only": None})


def expected_trials(spec: RunSpec, search: SearchSpec, train_rows: float) -> list[RunSpec]:
    """For an estimate of the cost. A range that may widen is taken to do so once."""
    first = _first_round(spec, search, train_rows)
    count = search.trials + (1 if search.widens else 0)
    finalists = 0 if spec.kind == "transfer" else min(FINALISTS, count)
    return [first] * count + [_final_round(first)] * finalists


# The rounds

# Trains a trial's spec, and returns its record and its history.
TrainTrial = Callable[[RunSpec], tuple[RunRecord, list[dict[str, float]]]]


class _Method(NamedTuple):
    """One method's first round, while it runs."""

    spec: RunSpec
    train: TrainTrial
    trials: list[Trial]

    def run(self, number: int, settings: Settings, final: bool = False) -> Trial:
        spec = self.spec.model_copy(update=settings | {"trial": number})
        record, history = self.train(_final_round(spec) if final else spec)
        outcome: Settings = {"record": record, "history": history, "error": record.error}
        return Trial(number=number, settings=settings, finalist=final, **outcome)

    def add(self, settings: Settings) -> None:
        self.trials.append(self.run(len(self.trials), settings))

    def ranked(self) -> list[Trial]:
        return sorted(self.trials, key=lambda trial: (_loss(trial), trial.learning_rate))


def run_search(
    spec: RunSpec,
    search: SearchSpec,
    train_rows: int,
    train: TrainTrial,
    twins: Sequence[tuple[RunSpec, SearchSpec]] = (),
) -> Search:
    """`twins` are the same method with other losses, whose first rounds `train` is asked for too.

    The same arguments ask for the same trials, and so do those of a twin's own search.
    """
    methods = []
    for its_spec, its_search in ((spec, search), *twins):
        methods.append(method := _Method(_first_round(its_spec, its_search, train_rows), train, []))
        for number in range(its_search.trials):
            settings = _candidate(its_search, number)
            # A short list of values would repeat. A range that widens keeps its twin's numbers.
            if its_search.widens or all(settings != trial.settings for trial in method.trials):
                method.add(settings)
    if search.widens and isinstance(rates := search.space["learning_rate"], Range):
        for _ in range(MAX_WIDENINGS):
            _widen(methods, rates)
    own = methods[0]
    if spec.kind == "transfer":
        # It validates on a few examples, where only the cross-entropy tells enough.
        trials = [trial.model_copy(update={"finalist": True}) for trial in own.trials]
        return Search(spec=spec, search=search, trials=trials, best=own.ranked()[0].number)
    finalists: list[Trial] = []
    for trial in own.ranked():
        # A short trial can survive a rate that a whole run does not. The next one then gets a turn.
        has_winner = any(not each.failed for each in finalists)
        if len(finalists) >= FINALISTS and (has_winner or trial.got_worse):
            break
        final = own.run(trial.number, trial.settings, final=True)
        finalists.append(final.model_copy(update={"first_cross_entropy": trial.cross_entropy}))
    trials = list({trial.number: trial for trial in (*own.trials, *finalists)}.values())
    healthy = [trial for trial in finalists if not trial.failed] or finalists
    # The cross-entropy of a shortened trial says nothing of its seed.
    contenders = healthy if own.spec.step_share else _stable(healthy)
    return Search(spec=spec, search=search, trials=trials, best=_winner(contenders).number)


def _loss(trial: Trial) -> float:
    return math.inf if trial.cross_entropy is None else trial.cross_entropy


def _widen(methods: Sequence[_Method], values: Range) -> None:
    """Give every method one more learning rate beyond each edge that is near one's best."""
    rates = [trial.learning_rate for trial in methods[0].trials]
    for edge, direction in ((min(rates), -1), (max(rates), 1)):
        at = rates.index(edge)
        if any(_reaches(method, method.trials[at], direction) for method in methods):
            # Counted from the range's end, so that rounding errors do not add up.
            rate = values.low * STEP ** (round(math.log(edge / values.low, STEP)) + direction)
            for method in methods:
                method.add(method.trials[at].settings | {"learning_rate": _rounded(rate)})


def _reaches(method: _Method, edge: Trial, direction: int) -> bool:
    """Whether a better learning rate may lie beyond this trial's."""
    best = method.ranked()[0]
    if best.got_worse:  # Every rate so far is too high.
        return direction < 0
    # A loss can rise for one step and then fall further, so one worse neighbour is not enough.
    steps = round(abs(math.log(edge.learning_rate / best.learning_rate, STEP)))
    return steps < STEPS_BEYOND_THE_BEST and not edge.got_worse


def _stable(finalists: list[Trial]) -> list[Trial]:
    """Without one whose cross-entropy with one seed is far above all the finalists' others."""
    losses = [
        (loss, trial.number)
        for trial in finalists
        for loss in (trial.first_cross_entropy, trial.cross_entropy)
        if loss is not None
    ]
    if len(losses) < 2 * FINALISTS:
        return finalists
    *_, (second, _), (worst, number) = sorted(losses)
    is_outlier = worst > UNSTABLE_FACTOR * second
    return [trial for trial in finalists if not (is_outlier and trial.number == number)]


def _winner(finalists: Sequence[Trial]) -> Trial:
    """A higher learning rate is the likelier to fail with another seed, so it loses a tie."""
    best = max(trial.score or 0 for trial in finalists)
    tied = [trial for trial in finalists if (trial.score or 0) >= best - TIE_POINTS]
    return min(tied, key=lambda trial: (trial.learning_rate, -(trial.score or 0)))


# The candidates


def _candidate(search: SearchSpec, number: int) -> Settings:
    """The learning rate rises with the number, listed values take turns, and ranges are sampled."""
    settings = {"learning_rate": _learning_rate(search, number)}
    for shift, key in enumerate(_ordered(search.space.keys() - settings.keys())):
        if isinstance(values := search.space[key], list):
            # Without the shift, two lists of one length would always pair the same values.
            settings[key] = values[(number + shift * (number // len(values))) % len(values)]
        else:
            settings[key] = _within(values, random.Random(f"{key} {number}").random())
    return settings


def _learning_rate(search: SearchSpec, number: int) -> Any:
    values, trials = search.space["learning_rate"], search.trials
    if isinstance(values, list):
        return sorted(values)[(2 * number + 1) * len(values) // (2 * trials)]
    return _within(values, number / (trials - 1) if trials > 1 else 0.5)


def _ordered(keys: Iterable[str]) -> list[str]:
    """A loss's settings come last, so that they shift no value of the others."""
    of_losses = {key for loss in LOSSES.values() for key in loss.model_fields}
    return sorted(keys, key=lambda key: (key in of_losses, key))


def _within(values: Range, place: float) -> int | float:
    """`place` runs from 0 to 1."""
    low, high = values.low, values.high
    value = low * (high / low) ** place if low > 0 else low + place * (high - low)
    return round(value) if isinstance(low, int) else min(max(_rounded(value), low), high)


def _rounded(value: float) -> float:
    """As a person would type it."""
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
