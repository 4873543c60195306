"""Scores and warnings from a run's files of predictions, whoever wrote them. It loads no model."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from promptrig.analogy.definition import TEST_SETS, Analogy
from promptrig.analogy.solver import solve_position
from promptrig.data.label_sets import LabelSet
from promptrig.data.labels import labels_in
from promptrig.data.prepared import Row, data_hash, read_split
from promptrig.data.repeats import sample_groups
from promptrig.errors import UserError
from promptrig.evaluation import health
from promptrig.evaluation.analogy import margin, score_each_answer
from promptrig.evaluation.intervals import COUNTED, DISTANCE, GRADED, Estimate, Scale, measure
from promptrig.evaluation.metrics import Reference, Scores, get_metric, score_examples
from promptrig.files import read_json, read_jsonl, value_hash
from promptrig.record import FORMAT
from promptrig.runs.folder import UNTUNED, VALIDATION, RunFolder, main_rows
from promptrig.specs import NOT_OF_THE_KEY, OF_SCORING, RunSpec

# In the plan: each run's settings of scoring, by its folder. No training stage depends on it.
PLANNED = "settings/scoring.json"
# Exact match also scores free text. Its targets, unlike labels, seldom occur in training.
MIN_KNOWN_LABELS = 0.9

ByFolder = Mapping[str, Mapping[str, object]]


def as_planned(spec: RunSpec, folder: Path, planned: ByFolder | None = None) -> RunSpec:
    """With the metrics that the plan has now for the run in `folder`, if it is a project's."""
    results = next((each for each in folder.parents if each.parent.name == "results"), None)
    if results is None:
        return spec
    if planned is None:
        planned = read_json(file) if (file := results / "plan" / PLANNED).exists() else {}
    place = folder.relative_to(results)
    # The runs on a task's domains are planned as their parent folder.
    found = planned.get(place.as_posix()) or planned.get(place.parent.as_posix(), {})
    return RunSpec.model_validate(spec.model_dump() | dict(found))


def references_of(row: Row) -> Reference:
    """What a row of predictions is scored against."""
    if row.get("several_labels"):
        return LabelSet(row["reference"])
    return row.get("references") or row["reference"]


def examples_of(rows: Sequence[Row]) -> list[Any]:
    """What identifies a test set. How an input is worded may differ, as in two templates."""
    return [
        row.get("terms") or (row.get("content_id", row["id"]), references_of(row))
        for row in main_rows(rows)
    ]


def score_rows(spec: RunSpec, rows: Sequence[Row]) -> Scores:
    """By the run's metrics, with those that are reported beside it."""
    if spec.task_type == "analogy":
        answers: dict[str, list[str]] = {}
        for row in rows:
            answers.setdefault(row["position"], []).append(row["prediction"])
        return score_each_answer([Analogy(*row["terms"]) for row in main_rows(rows)], answers)
    references, outputs = list(map(references_of, rows)), [row["prediction"] for row in rows]
    scores: Scores = {}
    for metric in (spec.metric, *spec.metrics):
        if metric not in scores:
            scores |= score_examples(metric, references, outputs, spec.protocol.any_script)
    return scores


def more_test_file(folder: Path, name: str, spec: RunSpec) -> Path:
    return folder / name / f"{spec.name}.jsonl"


def validation_scores(run: RunFolder) -> dict[str, float]:
    rows = run.predictions(VALIDATION) if run.has_predictions(VALIDATION) else []
    return _values(score_rows(run.spec, rows)) if rows else {}


def scale_of(spec: RunSpec, score: str) -> Scale:
    if spec.task_type == "analogy":
        return DISTANCE if score == "distance" else COUNTED
    return COUNTED if get_metric(score if score in spec.metrics else spec.metric).labels else GRADED


class Scored(NamedTuple):
    scores: Scores
    # Each example's.
    groups: Sequence[Hashable]
    # Scores with the same are on the same examples, and so are paired.
    sample: str


class Scorer:
    """It scores each test set of each run once. `prepared` data holds the trivial answers."""

    def __init__(self, prepared: Sequence[Path] = (), more_tests: Path | None = None) -> None:
        self._prepared, self._more_tests = prepared, more_tests
        self._scored: dict[Hashable, Scored] = {}

    def score(self, run: RunFolder, test_set: str = "", baseline: bool = False) -> Scored:
        # All runs on the same data have the same baseline.
        whose = (
            (run.record.provenance.data_hash, run.spec.tests_all_positions)
            if baseline
            else run.path
        )
        if (
            key := (whose, test_set, run.spec.model_dump_json(include={*OF_SCORING, "protocol"}))
        ) not in self._scored:
            rows = self._trivial(run, test_set) if baseline else self._rows(run, test_set)
            is_text = run.spec.task_type == "text"
            groups = sample_groups(rows) if is_text else range(len(main_rows(rows)))
            self._scored[key] = Scored(
                score_rows(run.spec, rows), groups, value_hash(examples_of(rows))
            )
        return self._scored[key]

    def more_tests(self, run: RunFolder) -> list[str]:
        """The further test sets that it has predicted."""
        folders = sorted(self._more_tests.iterdir()) if self._more_tests else []
        return [f.name for f in folders if more_test_file(f.parent, f.name, run.spec).exists()]

    def _rows(self, run: RunFolder, test_set: str) -> list[Row]:
        if test_set and self._more_tests:
            return list(read_jsonl(more_test_file(self._more_tests, test_set, run.spec)))
        return run.predictions(test_set)

    def estimate(
        self,
        runs: Sequence[RunFolder],
        metric: str,
        baseline: bool = False,
        like: RunFolder | None = None,
    ) -> Estimate:
        """`runs` differ only in their seeds. An analogy's `metric` starts with its set: `sa/`.

        It is paired with the estimates of `like`, a run on the same examples.
        """
        check_only_seeds_differ(runs)
        (test_set, _, name), first = metric.rpartition("/"), runs[0]
        seeded = [] if baseline or not first.spec.is_seeded else runs
        scored = [self.score(run, test_set, baseline) for run in seeded or [first]]
        own = self.score(like or first, test_set)
        return measure(
            [each.scores[name] for each in scored],
            [run.spec.seed for run in seeded],
            own.sample,
            own.groups,
            scale_of(first.spec, name),
        )

    def judged(self, run: RunFolder, spec: RunSpec | None = None) -> RunFolder:
        """With today's scores and warnings in its record, and the metrics of `spec`."""
        run = run.with_settings((spec or run.spec).model_dump(include={*NOT_OF_THE_KEY}))
        record = run.record
        if record.format < FORMAT:  # It kept too little to be judged again.
            return run
        record.validation = validation_scores(run)
        if run.spec.trial is None:
            record.metrics, record.baseline = self._totals(run, False), self._totals(run, True)
        if run.spec.trial is None and run.spec.task_type == "text":
            references = list(map(references_of, run.predictions()))
            metrics = map(get_metric, dict.fromkeys((run.spec.metric, *run.spec.metrics)))
            record.metric_notes = [note for each in metrics for note in each.notes(references)]
        record.warnings = list(self._warnings(run))
        return run

    def _totals(self, run: RunFolder, baseline: bool) -> dict[str, float]:
        if run.spec.task_type == "text":
            return {
                f"{name}/{metric}".removeprefix("/"): score.value
                for name in ("", *self.more_tests(run))
                for metric, score in self.score(run, name, baseline).scores.items()
            }
        totals: dict[str, float] = {}
        for name in TEST_SETS:
            scores = self.score(run, name, baseline).scores
            values = _values(scores) | {"distance_margin": margin(scores["distance"].by_example)}
            totals |= {f"{name}/{metric}": value for metric, value in values.items()}
        return totals | {metric: totals[f"pa/{metric}"] for metric in ("accuracy", "distance")}

    def _warnings(self, run: RunFolder) -> Iterator[str]:
        spec, record = run.spec, run.record
        if record.error:
            yield f"{health.DIVERGED}: {record.error}"
            return
        if spec.trial is None:
            is_text, metric = spec.task_type == "text", spec.metric
            rows = main_rows(run.predictions("" if is_text else TEST_SETS[0]))
            if run.has_predictions(UNTUNED):
                theirs = run.predictions(UNTUNED)
                ours, other = (
                    score_rows(spec, each)[metric] for each in (rows[: len(theirs)], theirs)
                )
                problem = health.NO_BETTER_THAN_UNTUNED
                yield from health.score_warnings(
                    problem, metric, ours.value, other.value, len(theirs)
                )
            # The analogies' baseline is an exact solver, which no model is expected to beat.
            if spec.is_seeded and is_text:
                scores = record.metrics[metric], record.baseline[metric]
                yield from health.score_warnings(
                    health.NO_BETTER_THAN_BASELINE, metric, *scores, len(rows)
                )
            outputs = [row["prediction"] for row in rows]
            cut_off = ["cut_off" in row for row in rows]
            yield from health.output_warnings(outputs, cut_off, _allowed_labels(run, rows))
        yield from health.curve_warnings(run.history())
        training = record.training
        if (unbeaten := training.unbeaten_cross_entropy) is not None:
            yield (
                f"{health.GAVE_UP}: after {training.steps:,} steps, validation cross-entropy was "
                f"stuck at {training.validation_cross_entropy:.3f}, where no learning gives "
                f"{unbeaten:.3f}. Try another learning_rate."
            )

    def _trivial(self, run: RunFolder, test_set: str) -> list[Row]:
        """The run's rows, with the trivial answers in place of its own."""
        rows = self._rows(run, test_set)
        if run.spec.task_type == "analogy":
            outputs = [solve_position(Analogy(*r["terms"]), r["position"]) or "" for r in rows]
        elif test_set:
            outputs = [row["baseline"] for row in rows]
        else:
            tested_on = run.record.provenance.data_hash
            if not (folder := next((f for f in self._prepared if data_hash(f) == tested_on), None)):
                raise UserError(
                    f"The data that {run.path} was tested on has changed. Run `dvc repro`."
                )
            outputs = [row["baseline"] for row in read_split(folder, "test")]
        return [row | {"prediction": text} for row, text in zip(rows, outputs, strict=True)]


def _values(scores: Scores) -> dict[str, float]:
    return {name: each.value for name, each in scores.items()}


def _allowed_labels(run: RunFolder, rows: Sequence[Row]) -> set[str] | None:
    """None for free text."""
    known = set(run.record.data.labels)
    tested = [
        each.strip() for each in labels_in(row | {"target": row["reference"]} for row in rows)
    ]
    if sum(label in known for label in tested) < MIN_KNOWN_LABELS * len(tested) or not known:
        return None
    return known.union(tested)


def check_only_seeds_differ(runs: Sequence[RunFolder]) -> None:
    """A mean over other runs would be the score of no method at all."""

    def settings(run: RunFolder) -> dict[str, object]:
        # Each seed's transfer has a search of its own.
        own = {"seed", *(run.record.searched if run.spec.kind == "transfer" else ())}
        return run.spec.model_dump(exclude=own) | {"data": run.record.provenance.data_hash[:8]}

    first = settings(runs[0])
    for run in runs[1:]:
        for key, value in settings(run).items():
            if value != first.get(key):
                raise UserError(
                    f"{runs[0].spec.name} and {run.spec.name} differ in {key} ({first.get(key)} "
                    f"and {value}), so they are not seeds of one method. Run `dvc repro`."
                )
