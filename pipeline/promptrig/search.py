"""A search for one method's settings on validation data, and its stored record.

It is successive halving in two rounds. Every trial trains for an eighth of a run's steps. The third
with the lowest validation cross-entropy train again for three eighths, and the best score wins.
The candidates do not depend on any result, so a method and its SPC version get the same ones.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from promptrig.errors import UserError
from promptrig.files import check_format, read_json, value_hash
from promptrig.specs import Range, RunSpec, SearchSpec, Space, Spec

FORMAT = 1
FIRST_ROUND_STEPS, FINAL_ROUND_STEPS = 1 / 8, 3 / 8
TRIALS_PER_FINALIST, MIN_FINALISTS = 3, 2
# A transfer's trials may take this many times its default steps, and stop after a quarter of
# them without progress.
TRANSFER_STEP_FACTOR, TRANSFER_PATIENCE = 2, 0.25
SIGNIFICANT_DIGITS = 2

Settings = dict[str, Any]


class Trial(Spec):
    """What a trial reached in its last round."""

    number: int
    settings: Settings
    # Whether it trained in the final round.
    finalist: bool = False
    # The run's run.json and history.jsonl.
    record: dict[str, Any]
    history: list[dict[str, float]]
    # The error of a loss that was not finite.
    error: str | None = None

    @property
    def steps(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    @property
    def cross_entropy(self) -> float | None:
        return None if self.error else float(self.record["training"]["validation_cross_entropy"])

    @property
    def score(self) -> float | None:
        metric = self.record["config"]["metric"]
        return None if self.error else float(self.record["validation"][metric])

    @property
    def failed(self) -> bool:
        """It diverged, or never did better on validation data than before training."""
        loss = self.cross_entropy
        return loss is None or loss >= self.history[0]["validation_cross_entropy"]

    @property
    def status(self) -> str:
        return "failed" if self.failed else "finished" if self.finalist else "stopped early"


class Search(Spec):
    format: int = FORMAT
    # The run that the trials vary.
    spec: RunSpec
    search: SearchSpec
    trials: list[Trial]

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            check_format(stored := read_json(path), FORMAT, path)
            return cls.model_validate(stored)
        except (FileNotFoundError, ValueError):
            raise UserError(f"{path} is missing or damaged. `dvc repro` builds it again.") from None

    @property
    def key(self) -> str:
        """The hash of its trials' settings, data and code."""
        return value_hash([trial.record["key"] for trial in self.trials])

    @property
    def winner(self) -> Trial:
        """A transfer validates on a few examples, where only the cross-entropy tells enough."""

        def rank(trial: Trial) -> tuple[Any, ...]:
            if trial.cross_entropy is None or trial.score is None:
                return (False,)
            score = 0 if self.spec.kind == "transfer" else trial.score
            return True, not trial.failed, trial.finalist, score, -trial.cross_entropy

        return max(self.trials, key=rank)

    @property
    def chosen(self) -> Settings:
        """What replaces the run's own settings."""
        winner = self.winner
        if self.spec.kind != "transfer":
            return winner.settings
        steps = self.spec.epochs if winner.error else winner.record["training"]["best_step"]
        return winner.settings | {"epochs": steps} | _CONSTANT_SCHEDULE

    def warnings(self) -> Iterator[str]:
        name, winner = self.spec.search_name, self.winner
        if all(trial.failed for trial in self.trials):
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


# With it, the first steps of a transfer's trial are exactly those of a shorter transfer.
_CONSTANT_SCHEDULE = {"scheduler": "none", "warmup": 0.0}


class Round(NamedTuple):
    trials: int
    # What makes a run into a trial of this round.
    changes: Settings


def rounds(spec: RunSpec, search: SearchSpec) -> list[Round]:
    # Greedy decoding ranks the trials at a fraction of the cost of beams.
    common = {"num_beams": 1}
    if spec.kind == "transfer":
        steps = TRANSFER_STEP_FACTOR * spec.epochs
        limits = {"epochs": steps, "patience": math.ceil(TRANSFER_PATIENCE * steps)}
        return [Round(search.trials, common | limits | _CONSTANT_SCHEDULE)]
    shares = {
        "train_share": search.share * spec.train_share,
        "validation_share": min(search.share, spec.validation_share),
    }
    finalists = max(math.ceil(search.trials / TRIALS_PER_FINALIST), MIN_FINALISTS)
    first = Round(search.trials, common | shares | {"step_share": FIRST_ROUND_STEPS})
    final = Round(min(finalists, search.trials), first.changes | {"step_share": FINAL_ROUND_STEPS})
    return [first, final] if final.trials < first.trials else [final]


# Trains a trial's spec. It returns the record, the history and any error of a diverged loss.
TrainTrial = Callable[[RunSpec], tuple[dict[str, Any], list[dict[str, float]], str | None]]


def run_search(spec: RunSpec, search: SearchSpec, train: TrainTrial) -> Search:
    """The same arguments ask for the same trials, so a repeated search finds its finished ones."""
    import optuna  # Only a search needs it, and tables and MLflow read this module too.

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    schedule = rounds(spec, search)
    study = optuna.create_study(direction="minimize", pruner=_pruner(schedule[-1].trials))
    running = [_ask(study, search, number) for number in range(search.trials)]
    trials: dict[int, Trial] = {}
    for number, (_, changes) in enumerate(schedule, 1):
        for each in running:
            settings = {key: _rounded(search.space[key], x) for key, x in each.params.items()}
            varied = spec.model_copy(update=settings | changes | {"trial": each.number})
            record, history, error = train(varied)
            trials[each.number] = trial = Trial(
                number=each.number,
                settings=settings,
                finalist=number == len(schedule),
                record=record,
                history=history,
                error=error,
            )
            each.report(math.inf if trial.cross_entropy is None else trial.cross_entropy, number)
        running = [each for each in running if not each.should_prune()]
    return Search(spec=spec, search=search, trials=list(trials.values()))


def _pruner(finalists: int) -> Any:
    """Optuna's own halving judges a trial by those before it, so its cost varies with their order.

    This one waits for the whole round, which gives every method exactly the same budget.
    """
    from optuna.pruners import BasePruner

    class KeepTheBest(BasePruner):
        def prune(self, study: Any, trial: Any) -> bool:
            step = trial.last_step
            ranked = sorted(
                (each.intermediate_values.get(step, math.inf), each.number) for each in study.trials
            )
            return (trial.intermediate_values[step], trial.number) not in ranked[:finalists]

    return KeepTheBest()


def _ask(study: Any, search: SearchSpec, number: int) -> Any:
    """Learning rates and listed values are spread evenly. Other ranges are sampled."""
    from optuna.samplers import RandomSampler

    study.enqueue_trial(_spread(search, number))
    # Each trial has its own seed, since an SPC method draws more values than its plain version.
    study.sampler = RandomSampler(seed=number)
    trial = study.ask()
    for key in _ordered(search.space):
        values = _listed(search.space, key, search.trials)
        if isinstance(values, list):
            trial.suggest_categorical(key, values)
        elif isinstance(values.low, int):
            trial.suggest_int(key, values.low, values.high, log=values.low > 0)
        else:
            trial.suggest_float(key, values.low, values.high, log=values.low > 0)
    return trial


def _spread(search: SearchSpec, number: int) -> Settings:
    """The learning rate rises with the trial's number, and each other list cycles."""
    learning_rates = _listed(search.space, "learning_rate", search.trials)
    assert isinstance(learning_rates, list)
    place = (2 * number + 1) * len(learning_rates) // (2 * search.trials)
    settings = {"learning_rate": learning_rates[place]}
    for shift, key in enumerate(_ordered(search.space.keys() - settings.keys())):
        if isinstance(values := search.space[key], list):
            # Without the shift, two lists of one length would always pair the same values.
            settings[key] = values[(number + shift * (number // len(values))) % len(values)]
    return settings


def _ordered(keys: Iterable[str]) -> list[str]:
    """SPC's settings come last, so that they shift no value of the others."""
    return sorted(keys, key=lambda key: (key.startswith("spc_"), key))


def _listed(space: Space, key: str, trials: int) -> Range | list[Any]:
    """A range of learning rates becomes one for each trial, evenly spaced on a log scale."""
    values = space[key]
    if key != "learning_rate":
        return values
    if isinstance(values, list):
        return sorted(values)
    places: Sequence[float] = [i / (trials - 1) for i in range(trials)] if trials > 1 else [0.5]
    return [values.low * (values.high / values.low) ** place for place in places]


def _rounded(values: Range | list[Any], value: Any) -> Any:
    """A value from a range becomes one that a person would type."""
    if isinstance(values, list) or isinstance(value, int):
        return value
    return min(max(float(f"{value:.{SIGNIFICANT_DIGITS}g}"), values.low), values.high)
