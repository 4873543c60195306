"""The table of a user's own task."""

from collections.abc import Sequence
from itertools import product

from promptrig.claims.advice import at_full_size
from promptrig.evaluation.metrics import get_metric
from promptrig.files import read_json
from promptrig.methods import loss_pairs, method_name
from promptrig.report.comparison import add_domain_grid, compare, headline
from promptrig.report.inputs import Inputs
from promptrig.report.labels import add_labels
from promptrig.report.overview import Overview
from promptrig.report.recommendation import recommend
from promptrig.report.table import Column, Table, baseline_row, metric_name

# What a claim may call the trivial baseline.
BASELINE = "baseline"
NO_SPC_PAIR = "To learn whether SPC helps, list a method in own_methods both with and without spc_."
NO_TFIDF = "A linear model is often hard to beat on labels. To see it, add tfidf to own_methods."


def own_task(inputs: Inputs) -> Table:
    task, spec, runs = inputs.target, inputs.runs[0].spec, inputs.rows()
    table = inputs.table(f"Methods compared on {task}")
    metrics = _columns([spec.metric])
    further = [each for each in _columns(spec.metrics) if each not in metrics]
    if inputs.dataset:
        baseline = baseline_row(inputs.dataset)
    elif spec.labels:
        baseline = ("commonest_label", "The most common label")
    else:
        baseline = ("copy_source", "Copy the source")
    compare(table, inputs, metrics, baseline, further)
    _add_more_tests(table, inputs, [*metrics, *further], baseline)
    table.notes += [note for run in inputs.where(variant=None) for note in run.record.metric_notes]
    headline(table, task, spec.metric, list(runs))
    largest = {run.spec.row for run in at_full_size([seeds[0] for seeds in runs.values()])}
    candidates = {row: seeds for row, seeds in runs.items() if row in largest}
    table.advice = recommend(table, inputs, candidates, baseline)
    table.draw = Overview(table, inputs, list(candidates), baseline).draw
    if spec.labels:
        add_labels(table, candidates, table.advice.leader)
        if "tfidf" not in inputs.distinct("family"):
            table.notes.append(NO_TFIDF)
    if not loss_pairs(inputs.distinct("method")):
        table.notes.append(NO_SPC_PAIR)
    _add_domains(table, inputs, metrics, baseline)
    claimed = (claim.cell_sources([]) for claim in inputs.family.claims if claim.table == task)
    for row, column in (key for keys in claimed for key in keys if key[0] == BASELINE):
        table.cells[row, column] = table.cells[baseline[0], column]
    return table


def _columns(metrics: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(each for m in metrics for each in get_metric(m).columns or [m]))


def _add_more_tests(
    table: Table, inputs: Inputs, metrics: Sequence[str], baseline: tuple[str, str]
) -> None:
    runs = inputs.rows()
    tested = {row: inputs.scorer.more_tests(seeds[0]) for row, seeds in runs.items()}
    for name in dict.fromkeys(name for names in tested.values() for name in names):
        rows = [row for row in runs if name in tested[row]]
        columns = [Column(metric_name(metric), f"{name}/{metric}") for metric in metrics]
        for key in (column.key for column in columns):
            table.cells |= {(row, key): inputs.score(runs[row], key) for row in rows}
            table.cells[baseline[0], key] = inputs.baseline(runs[rows[0]], key)
        names = {row: [method_name(row)] for row in rows} | {baseline[0]: [baseline[1]]}
        count = len(inputs.scorer.score(runs[rows[0]][0], name).groups)
        table.lay_out(["Method"], names, columns, title=f"Tested on {name}: {count:,} rows")
        if absent := [method_name(row) for row in runs if row not in rows]:
            table.notes.append(f"No predictions for {name} came from {', '.join(absent)}.")


def _add_domains(
    table: Table, inputs: Inputs, metrics: Sequence[str], baseline: tuple[str, str]
) -> None:
    if not (shots := inputs.distinct("shots", kind="transfer")):
        return
    assert inputs.data is not None
    task, names = inputs.target, read_json(inputs.data / "domains.json")
    runs = {
        (start, end, method): inputs.where(
            method=method, variant=end, source_task=None if start == end else f"{task}-{start}"
        )
        for start, method, end in product(names, inputs.distinct("method", kind="transfer"), names)
    }
    add_domain_grid(
        table, inputs, runs, names, metrics, baseline, f"{shots[0]}-shot across domains"
    )
