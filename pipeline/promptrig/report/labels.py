"""A classification task's scores by label, and its confusion matrices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from promptrig.data.label_sets import split_labels
from promptrig.methods import method_name
from promptrig.report.table import Cell, Column, Table
from promptrig.runs.folder import RunFolder

# Past these, a grid is too large to read. The table's CSV has all labels' scores.
MAX_LABELS_SHOWN, MAX_MATRIX_LABELS, MAX_CONFUSIONS = 100, 12, 20
NO_LABEL = "(no label)"
SCORES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}

# How often each reference got each answer.
Confusions = Counter[tuple[str, str]]
# Each example's labels, and those that it got.
Answers = Sequence[tuple[Sequence[str], Sequence[str]]]


def add_labels(table: Table, runs: Mapping[str, Sequence[RunFolder]], best: str) -> None:
    """`runs` are each method's seeds, whose predictions are pooled. `best` gets the details."""
    tested = Counter(label for wanted, _ in _answers(runs[best][:1]) for label in wanted)
    known = set(runs[best][0].record.context.labels)
    one_each = "several_labels" not in runs[best][0].predictions()[0]
    # Exact match also scores free text, whose targets seldom repeat.
    if one_each and not known and len(tested) > tested.total() / 2:
        return
    labels = sorted(known.union(tested) if one_each else tested)
    for method, seeds in runs.items():
        for label, scores in label_scores(_answers(seeds), labels).items():
            table.cells |= {(f"label/{label}", f"{method}/{k}"): Cell(v) for k, v in scores.items()}
    table.cells |= {(f"label/{label}", "examples"): Cell(tested[label]) for label in labels}
    shown = sorted(labels, key=lambda label: -tested[label])[:MAX_LABELS_SHOWN]
    columns = [Column("Test examples", "examples", ",d")]
    columns += [Column(method_name(method), f"{method}/f1", ".1f") for method in runs]
    rows = {f"label/{label}": [label] for label in shown}
    table.lay_out(["Label"], rows, columns, title="F1 of each label")
    columns = [Column(title, f"{best}/{key}", ".1f") for key, title in SCORES.items()]
    table.lay_out(["Label"], rows, columns, title=f"{method_name(best)}, by label")
    if one_each:
        _add_matrix(table, best, _confusions(runs[best], labels), labels)
    table.notes.append("Scores by label and confusions pool the predictions of a method's seeds.")


def label_scores(answers: Answers, labels: Sequence[str]) -> dict[str, dict[str, float]]:
    """A score with nothing to count is 0, as in scikit-learn."""
    wanted, given, right = Counter[str](), Counter[str](), Counter[str]()
    for references, answered in answers:
        wanted.update(references)
        given.update(answered)
        right.update(set(references) & set(answered))
    scores = {}
    for label in labels:
        totals = (given[label], wanted[label], (given[label] + wanted[label]) / 2)
        values = (100 * right[label] / total if total else 0.0 for total in totals)
        scores[label] = dict(zip(SCORES, values, strict=True))
    return scores


def _answers(runs: Sequence[RunFolder]) -> Answers:
    def labels(row: dict[str, Any], key: str) -> list[str]:
        return split_labels(row[key]) if "several_labels" in row else [row[key].strip()]

    rows = (row for run in runs for row in run.predictions())
    return [(labels(row, "reference"), labels(row, "prediction")) for row in rows]


def _confusions(runs: Sequence[RunFolder], labels: Sequence[str]) -> Confusions:
    known, rows = set(labels), (row for run in runs for row in run.predictions())
    pairs = ((row["reference"].strip(), row["prediction"].strip()) for row in rows)
    return Counter((wanted, given if given in known else NO_LABEL) for wanted, given in pairs)


def _add_matrix(table: Table, method: str, confusions: Confusions, labels: Sequence[str]) -> None:
    name = method_name(method)
    if len(labels) > MAX_MATRIX_LABELS:
        wrong = [(a, b, f"{n:,}") for (a, b), n in confusions.most_common() if a != b]
        header = ["Reference", "Answer", "Count"]
        table.add_prose(header, wrong[:MAX_CONFUSIONS], f"The commonest confusions of {name}")
        return
    answers = [*labels, *([NO_LABEL] if any(given == NO_LABEL for _, given in confusions) else [])]
    table.cells |= {
        (f"label/{label}", f"{method}/answered/{answer}"): Cell(confusions[label, answer])
        for label in labels
        for answer in answers
    }
    columns = [Column(answer, f"{method}/answered/{answer}", ",d") for answer in answers]
    rows = {f"label/{label}": [label] for label in labels}
    title = f"Confusion matrix of {name}: a column for each answer"
    table.lay_out(["Reference"], rows, columns, title=title)
