"""What the plan hands to a table, and its runs' predictions as scores with intervals."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from promptrig.analogy.definition import Analogy
from promptrig.analogy.solver import solve_position
from promptrig.claims.verdicts import Measured
from promptrig.data.label_sets import LabelSet
from promptrig.data.prepared import data_hash, read_split
from promptrig.data.repeats import sample_groups
from promptrig.errors import UserError
from promptrig.evaluation.analogy import score_each_answer
from promptrig.evaluation.intervals import COUNTED, DISTANCE, GRADED, Scale, measure
from promptrig.evaluation.metrics import Reference, Score, get_metric, score_examples
from promptrig.report.table import Cell
from promptrig.runs.folder import RunFolder
from promptrig.search import Search
from promptrig.specs import RunSpec


class Scored(NamedTuple):
    scores: dict[str, Score]
    # Each example's.
    groups: Sequence[Hashable]


class Scorer:
    """It scores each test set of each run once."""

    def __init__(self, prepared: Sequence[Path], sources: Sequence[RunFolder]) -> None:
        self._prepared, self._sources = prepared, sources
        self._scored: dict[Hashable, Scored] = {}

    def measure(self, runs: Sequence[RunFolder], metric: str, baseline: bool = False) -> Measured:
        """`runs` differ only in their seeds. An analogy's `metric` starts with its set: `sa/`."""
        test_set, _, name = metric.rpartition("/")
        seedless = baseline or runs[0].spec.family == "untuned"
        check_only_seeds_differ(runs)
        scored = [self._score(run, test_set, baseline) for run in (runs[:1] if seedless else runs)]
        estimate = measure(
            [each.scores[name] for each in scored],
            [] if seedless else [run.spec.seed for run in runs],
            f"{_tested_on(runs[0])}/{test_set}",
            scored[0].groups,
            scale_of(runs[0], name),
        )
        starts = {run.record["provenance"]["init_from"] for run in runs}
        sources = [source for source in self._sources if source.key in starts]
        return Measured(estimate, () if baseline else [*sources, *runs])

    def _score(self, run: RunFolder, test_set: str, baseline: bool) -> Scored:
        # All runs on the same data have the same baseline.
        key = (_tested_on(run) if baseline else run.path, test_set)
        if key not in self._scored:
            any_script = run.spec.paper == "own"
            self._scored[key] = (
                score_baseline(run, test_set, self._prepared)
                if baseline
                else score_run(run, test_set, any_script)
            )
        return self._scored[key]


def check_only_seeds_differ(runs: Sequence[RunFolder]) -> None:
    """A mean over other runs would be the score of no method at all."""

    def settings(run: RunFolder) -> dict[str, Any]:
        # Each seed's transfer has a search of its own.
        own = {"seed", *(run.record.get("searched", ()) if run.spec.kind == "transfer" else ())}
        return run.spec.model_dump(exclude=own) | {"data": _tested_on(run)[:8]}

    first = settings(runs[0])
    for run in runs[1:]:
        for key, value in settings(run).items():
            if value != first.get(key):
                raise UserError(
                    f"{runs[0].spec.name} and {run.spec.name} differ in {key} ({first.get(key)} "
                    f"and {value}), so they are not seeds of one method. Run `dvc repro`."
                )


def score_run(run: RunFolder, test_set: str, any_script: bool) -> Scored:
    """A run's own predictions, scored example by example."""
    if run.spec.task_type == "analogy":
        return _analogies(run.predictions(test_set), by_solver=False)
    return _texts(run, any_script)


def score_baseline(run: RunFolder, test_set: str, prepared: Iterable[Path]) -> Scored:
    """The trivial answers to a run's test set. One of `prepared` is the run's data."""
    if run.spec.task_type == "analogy":
        return _analogies(run.predictions(test_set), by_solver=True)
    for folder in prepared:
        if data_hash(folder) == _tested_on(run):
            outputs = [row["baseline"] for row in read_split(folder, "test")]
            return _texts(run, run.spec.paper == "own", outputs)
    raise UserError(f"The data that {run.path} was tested on has changed. Run `dvc repro`.")


def references_of(row: dict[str, Any]) -> Reference:
    """What a row of predictions is scored against."""
    if row.get("several_labels"):
        return LabelSet(row["reference"])
    return row.get("references") or row["reference"]


def _texts(run: RunFolder, any_script: bool, outputs: list[str] | None = None) -> Scored:
    rows = run.predictions()
    outputs = outputs or [row["prediction"] for row in rows]
    scores = score_examples(run.spec.metric, list(map(references_of, rows)), outputs, any_script)
    return Scored(scores, sample_groups(rows))


def _analogies(rows: list[dict[str, Any]], by_solver: bool) -> Scored:
    answers: dict[str, list[str]] = {}
    for row in rows:
        terms, position = Analogy(*row["terms"]), row["position"]
        answer = (solve_position(terms, position) or "") if by_solver else row["prediction"]
        answers.setdefault(position, []).append(answer)
    analogies = [Analogy(*row["terms"]) for row in rows if row["position"] == "D"]
    return Scored(score_each_answer(analogies, answers), range(len(analogies)))


def scale_of(run: RunFolder, score: str) -> Scale:
    if run.spec.task_type == "analogy":
        return DISTANCE if score == "distance" else COUNTED
    return COUNTED if get_metric(run.spec.metric).labels else GRADED


def _tested_on(run: RunFolder) -> str:
    return str(run.record["provenance"]["data_hash"])


@dataclass(frozen=True)
class Inputs:
    target: str
    profile: str
    runs: list[RunFolder] = field(default_factory=list)
    data: Path | None = None
    # The settings that the user moved away from the profile's, as `key=value`.
    overrides: list[str] = field(default_factory=list)
    # For a table that describes runs without reading them.
    specs: list[RunSpec] = field(default_factory=list)
    # The built-in data set of a user's task.
    dataset: str | None = None
    # The runs' data, which holds the trivial answers.
    prepared: list[Path] = field(default_factory=list)
    # The runs that the transfers started from.
    sources: list[RunFolder] = field(default_factory=list)
    # The searches that chose the runs' settings, and the settings that they replace in `specs`.
    searches: list[Search] = field(default_factory=list)
    searched: list[str] = field(default_factory=list)
    # As declared in params.yaml.
    claims: list[str] | None = None
    margin: float | None = None

    def where(self, **settings: Any) -> list[RunFolder]:
        """The runs with these settings: one for each seed, if they name a cell."""
        return [
            run
            for run in self.runs
            if all(getattr(run.spec, key) == value for key, value in settings.items())
        ]

    def distinct(self, setting: str, **settings: Any) -> list[Any]:
        """A setting's values, in the plan's order."""
        return list(dict.fromkeys(getattr(run.spec, setting) for run in self.where(**settings)))

    def score(self, runs: Sequence[RunFolder], metric: str) -> Cell:
        """The mean over the runs' seeds, with its interval."""
        return Cell.of(self._scorer.measure(runs, metric))

    def baseline(self, runs: Sequence[RunFolder], metric: str) -> Cell:
        """What the trivial answer scores on the runs' test set."""
        return Cell.of(self._scorer.measure(runs[:1], metric, baseline=True))

    def metric_notes(self) -> list[str]:
        """What the metric says of each test set, such as sacreBLEU's signature.

        A table scores the predictions again, so these are made again too.
        """
        notes = []
        for run in {_tested_on(run): run for run in self.where(variant=None)}.values():
            notes += get_metric(run.spec.metric).notes(list(map(references_of, run.predictions())))
        return list(dict.fromkeys(notes))

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.prepared, self.sources)
