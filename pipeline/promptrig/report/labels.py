"""A classification task's scores by label, and its confusion matrices."""

from collections import Counter
from collections.abc import Mapping, Sequence

from promptrig.methods import method_name
from promptrig.report.table import Cell, Column, Table
from promptrig.runs.folder import RunFolder

# Past these, a grid is too large to read. The table's CSV has all labels' scores.
MAX_LABELS_SHOWN, MAX_MATRIX_LABELS, MAX_CONFUSIONS = 100, 12, 20
NO_LABEL = "(no label)"
SCORES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}

# How often each reference got each answer.
Confusions = Counter[tuple[str, str]]


def add_labels(table: Table, runs: Mapping[str, Sequence[RunFolder]], best: str) -> None:
    """`runs` are each method's seeds, whose predictions are pooled. `best` gets the details."""
    labels = _labels(runs[best][0])
    if not labels:
        return
    counts = {method: _confusions(seeds, labels) for method, seeds in runs.items()}
    for method, confusions in counts.items():
        for label, scores in label_scores(confusions, labels).items():
            table.cells |= {(f"label/{label}", f"{method}/{k}"): Cell(v) for k, v in scores.items()}
    tested = Counter(row["reference"].strip() for row in runs[best][0].predictions())
    table.cells |= {(f"label/{label}", "examples"): Cell(tested[label]) for label in labels}
    shown = sorted(labels, key=lambda label: -tested[label])[:MAX_LABELS_SHOWN]
    columns = [Column("Test examples", "examples", ",d")]
    columns += [Column(method_name(method), f"{method}/f1", ".1f") for method in runs]
    rows = {f"label/{label}": [label] for label in shown}
    table.lay_out(["Label"], rows, columns, title="F1 of each label")
    columns = [Column(title, f"{best}/{key}", ".1f") for key, title in SCORES.items()]
    table.lay_out(["Label"], rows, columns, title=f"{method_name(best)}, by label")
    _add_matrix(table, best, counts[best], labels)
    table.notes.append("Scores by label and confusions pool the predictions of a method's seeds.")


def label_scores(confusions: Confusions, labels: Sequence[str]) -> dict[str, dict[str, float]]:
    """A score with nothing to count is 0, as in scikit-learn."""
    wanted, given = Counter[str](), Counter[str]()
    for (reference, answer), count in confusions.items():
        wanted[reference] += count
        given[answer] += count
    scores = {}
    for label in labels:
        totals = (given[label], wanted[label], (given[label] + wanted[label]) / 2)
        values = (100 * confusions[label, label] / total if total else 0.0 for total in totals)
        scores[label] = dict(zip(SCORES, values, strict=True))
    return scores


def _labels(run: RunFolder) -> list[str]:
    """None where exact match scores free text, whose targets seldom repeat."""
    references = [row["reference"].strip() for row in run.predictions()]
    known = set(run.record.get("context", {}).get("labels", ()))
    is_free_text = not known and len(set(references)) > len(references) / 2
    return [] if is_free_text else sorted(known.union(references))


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
    answers = [*labels, *[NO_LABEL] * any(given == NO_LABEL for _, given in confusions)]
    table.cells |= {
        (f"label/{label}", f"{method}/answered/{answer}"): Cell(confusions[label, answer])
        for label in labels
        for answer in answers
    }
    columns = [Column(answer, f"{method}/answered/{answer}", ",d") for answer in answers]
    rows = {f"label/{label}": [label] for label in labels}
    title = f"Confusion matrix of {name}: a column for each answer"
    table.lay_out(["Reference"], rows, columns, title=title)
