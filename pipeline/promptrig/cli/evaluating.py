"""The work of `promptrig evaluate`: a trained run's scores on a new labelled file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from promptrig.console import say
from promptrig.data.labels import labels_in, most_common_label, unseen_label_warnings
from promptrig.data.prepared import Row, answers_of, input_of, prediction_row
from promptrig.data.repeats import sample_groups
from promptrig.data.tables import MissingColumns
from promptrig.data.template import SOURCE
from promptrig.data.user import read_test_rows
from promptrig.errors import UserError
from promptrig.evaluation.health import output_warnings
from promptrig.evaluation.intervals import (
    Estimate,
    interval,
    measure,
    weighted_sum,
)
from promptrig.evaluation.metrics import get_metric, scores_labels
from promptrig.files import write_jsonl
from promptrig.runs.folder import RunFolder
from promptrig.scoring import scale_of, score_rows
from promptrig.specs import OwnDataSpec, RunSpec

INTERVAL_COLUMNS = ("low", "high", "lead", "lead_low", "lead_high")


class Compared(NamedTuple):
    run: Estimate
    baseline: Estimate


def evaluate_file(
    run: RunFolder,
    file: Path,
    reading: Mapping[str, Any],
    changes: Mapping[str, Any],
    predictions: Path | None,
) -> dict[str, Compared]:
    """`reading` has keys of a task, and `changes` run settings. Both replace the run's own."""
    if run.spec.task_type != "text":
        raise UserError(f"{run.path} is a run on analogies. Use `promptrig analogy solve --run`.")
    if predictions and (predictions := predictions.expanduser()).exists():
        raise UserError(f"{predictions} exists already. Name a new file for --predictions.")
    spec = run.spec.model_copy(update=changes)
    rows = _rows(run, spec, file, {k: v for k, v in reading.items() if v is not None})
    references = list(map(answers_of, rows))
    labels = run.record.data.labels
    for warning in unseen_label_warnings(labels, references, "test"):
        say(warning)

    # Only now, so that a mistake in the file is reported before torch is imported.
    from promptrig.models.round_trip import MAX_ROWS_CHECKED, round_trip_warnings
    from promptrig.runs.trained import Predictor

    predictor = Predictor(run)
    if loaded := predictor.loaded:
        for warning in round_trip_warnings(
            loaded.tokenizer, spec, rows[:MAX_ROWS_CHECKED], len(rows)
        ):
            say(warning)
    outputs = predictor.answer(list(map(input_of, rows)), spec)
    texts, cut_off = [output.text for output in outputs], [output.cut_off for output in outputs]
    for warning in output_warnings(texts, cut_off, labels or None):
        say(f"Warning: {warning}")
    for note in get_metric(spec.metric).notes(references):
        say(note)
    predicted = list(map(prediction_row, rows, outputs))
    if predictions:
        write_jsonl(predictions, predicted)

    trivial = [
        each | {"prediction": row["baseline"]} for each, row in zip(predicted, rows, strict=True)
    ]
    scores, groups = [score_rows(spec, each) for each in (predicted, trivial)], sample_groups(rows)
    say(f"Scores on {len(rows):,} test rows:")
    return {
        name: Compared(
            *(measure([each[name]], [], "file", groups, scale_of(spec, name)) for each in scores)
        )
        for name in scores[0]
    }


def _rows(run: RunFolder, spec: RunSpec, file: Path, given: dict[str, Any]) -> list[Row]:
    data, has_labels = run.record.data, scores_labels(spec.metric, spec.labels)
    keys: dict[str, Any] = {"source": (SOURCE,), "target": "target", "several_labels": False}
    keys |= data.columns
    keys["header"] = run.reads_header(given.get("source"))
    if given.get("several_references") and keys["several_labels"]:
        raise UserError(
            "This run gives all of a row's labels, so it does not use --several-references."
        )
    keys |= given
    inputs = run.inputs.read_from(given["source"]) if "source" in given else run.inputs
    keys |= {"source": inputs.columns, "template_fields": None}
    task = OwnDataSpec(file=str(file.absolute()), labels=has_labels, **keys)
    # New data need not have the groups and ids that the run's own had.
    optional = {"group", "id"} - given.keys()
    try:
        rows = read_test_rows(task, inputs, optional, run.seen_among)
    except MissingColumns as error:
        raise UserError(f"{error} --source and --target can name other columns.") from None
    if not has_labels:
        say(f"The baseline copies `{task.source[0]}`.")
        return rows
    if (label := data.baseline_label) is None:
        label = most_common_label(labels_in(rows))
        say(f"The baseline answers {label!r:.60}, the most common label in {file.name}.")
    else:
        say(f"The baseline answers {label!r:.60}, as in the run's own test.")
    return [row | {"baseline": label} for row in rows]


def print_scores(
    method: str, scores: Mapping[str, Sequence[float]], more_columns: Sequence[str] = ()
) -> None:
    """Each metric has the method's score, the baseline's, and a value for each further column."""
    print("metric", method, "baseline", *more_columns, sep="\t")
    for name, values in scores.items():
        print(name, *(f"{value:.2f}" for value in values), sep="\t")


def print_estimates(method: str, estimates: Mapping[str, Compared], as_columns: bool) -> None:
    """The intervals go into the TSV, or else beside it, so that it stays the one of `train`."""
    lines = {name: _values(each) for name, each in estimates.items()}
    if as_columns:
        print_scores(method, lines, INTERVAL_COLUMNS)
        return
    print_scores(method, {name: values[:2] for name, values in lines.items()})
    for name, (value, _, low, high, lead, lead_low, lead_high) in lines.items():
        say(
            f"{name} {value:.2f}, with a 95% interval of {low:.2f} to {high:.2f}. Its lead over "
            f"the baseline is {lead:+z.2f} ({lead_low:+z.2f} to {lead_high:+z.2f})."
        )


def _values(scores: Compared) -> Sequence[float]:
    run, baseline = scores
    lead = weighted_sum([(1, run), (-1, baseline)])
    return run.value, baseline.value, *interval(run), lead.value, *interval(lead)
