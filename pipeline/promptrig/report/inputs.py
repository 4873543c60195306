"""What the plan hands to a table, and its runs' predictions as scores with intervals."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from promptrig.analogy.definition import Analogy
from promptrig.analogy.solver import solve_position
from promptrig.claims.verdicts import Measured
from promptrig.data.prepared import data_hash, read_split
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
        if len({_tested_on(run) for run in runs}) > 1:
            raise UserError(f"{runs[0].path} and its other seeds had other data. Run `dvc repro`.")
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
            if run.spec.task_type == "analogy":
                self._scored[key] = _analogies(run.predictions(test_set), baseline)
            else:
                outputs = self._trivial(run) if baseline else None
                self._scored[key] = _texts(run, run.spec.paper == "own", outputs)
        return self._scored[key]

    def _trivial(self, run: RunFolder) -> list[str]:
        if _tested_on(run) not in self._folders:
            raise UserError(f"The data that {run.path} was tested on has changed. Run `dvc repro`.")
        return [row["baseline"] for row in read_split(self._folders[_tested_on(run)], "test")]

    @cached_property
    def _folders(self) -> dict[str, Path]:
        return {data_hash(folder): folder for folder in self._prepared}


def score_run(run: RunFolder, test_set: str, any_script: bool) -> Scored:
    """A run's own predictions, scored example by example."""
    if run.spec.task_type == "analogy":
        return _analogies(run.predictions(test_set), by_solver=False)
    return _texts(run, any_script)


def references_of(row: dict[str, Any]) -> Reference:
    """What a row of predictions is scored against."""
    return row.get("references") or row["reference"]


def _texts(run: RunFolder, any_script: bool, outputs: list[str] | None = None) -> Scored:
    rows = run.predictions()
    outputs = outputs or [row["prediction"] for row in rows]
    scores = score_examples(run.spec.metric, list(map(references_of, rows)), outputs, any_script)
    return Scored(scores, [row.get("group", number) for number, row in enumerate(rows)])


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
