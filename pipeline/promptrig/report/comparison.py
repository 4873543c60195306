"""Methods side by side on one task, with each SPC method's gain over its twin."""

from collections.abc import Sequence

from promptrig.config.catalogue import twin
from promptrig.report.inputs import Inputs, score
from promptrig.report.names import METRICS, method_name
from promptrig.report.table import Cell, Column, Table
from promptrig.runs.folder import RunFolder

GAIN_NOTE = "Gain is an SPC method's relative change, in percent, from the same method without it."


def compare(
    table: Table, inputs: Inputs, metrics: Sequence[str], baseline: tuple[str, str]
) -> None:
    """`baseline` is the key and name of the trivial answer's row."""
    main = {"kind": "main", "variant": None}
    methods = sorted(inputs.distinct("method", **main), key=lambda method: method == "untuned")
    runs = {method: inputs.where(method=method, **main) for method in methods}
    for method in methods:
        table.cells |= {(method, metric): score(runs[method], metric) for metric in metrics}
        if twin(method) != method and twin(method) in runs:
            for metric in metrics:
                table.cells[method, f"gain_{metric}"] = gain(
                    runs[method], runs[twin(method)], metric
                )
    for metric in metrics:
        table.cells[baseline[0], metric] = score(runs[methods[0]], metric, "baseline")
    columns = [Column(METRICS[metric], [metric]) for metric in metrics]
    columns.append(Column("Gain %", [f"gain_{metric}" for metric in metrics], "+.1f"))
    rows = {method: [method_name(method)] for method in methods} | {baseline[0]: [baseline[1]]}
    table.lay_out(["Method"], rows, columns)
    table.notes.append(GAIN_NOTE)


def gain(runs: Sequence[RunFolder], twins: Sequence[RunFolder], metric: str) -> Cell:
    """Over the seeds that both have."""
    seeds = {run.spec.seed for run in runs} & {run.spec.seed for run in twins}
    ours, theirs = (
        sum(run.metrics[metric] for run in side if run.spec.seed in seeds) for side in (runs, twins)
    )
    return Cell(100 * (ours - theirs) / theirs if theirs else None)


def headline(table: Table, task: str, metric: str, rows: Sequence[str]) -> None:
    """Give DVC these rows' scores, as far as the table has them."""
    values = table.values()
    shown = {row: round(values[row, metric], 2) for row in rows if (row, metric) in values}
    table.metrics = {f"{task}_{metric}": shown}
