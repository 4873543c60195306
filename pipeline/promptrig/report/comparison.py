"""Methods side by side on one task, with each SPC method's gain over its twin."""

from collections.abc import Sequence
from itertools import product

from promptrig.claims.verdicts import Measured
from promptrig.config.catalogue import twin
from promptrig.evaluation.estimates import relative_gain
from promptrig.report.inputs import Inputs
from promptrig.report.names import METRICS, method_name
from promptrig.report.table import Cell, Column, Table

GAIN_NOTE = (
    "Gain is an SPC method's relative change, in percent, from the same method without it, paired "
    "by example and over the seeds that both have."
)


def compare(
    table: Table, inputs: Inputs, metrics: Sequence[str], baseline: tuple[str, str]
) -> None:
    """`baseline` is the key and name of the trivial answer's row."""
    main = {"kind": "main", "variant": None}
    methods = sorted(inputs.distinct("method", **main), key=lambda method: method == "untuned")
    runs = {method: inputs.where(method=method, **main) for method in methods}
    for method in methods:
        table.cells |= {(method, metric): inputs.score(runs[method], metric) for metric in metrics}
    for (method, without), metric in product(twins(methods), metrics):
        pair = table.cells[method, metric], table.cells[without, metric]
        table.cells[method, f"gain_{metric}"] = gain(*pair)
    for metric in metrics:
        table.cells[baseline[0], metric] = inputs.baseline(runs[methods[0]], metric)
    columns = [Column(METRICS[metric], metric) for metric in metrics]
    columns += [Column(f"{METRICS[key]} gain %", f"gain_{key}", "+.1f", "+.1f") for key in metrics]
    rows = {method: [method_name(method)] for method in methods} | {baseline[0]: [baseline[1]]}
    table.lay_out(["Method"], rows, columns)
    table.notes.append(GAIN_NOTE)


def twins(methods: Sequence[str]) -> list[tuple[str, str]]:
    """Each SPC method whose twin is there too, with that twin."""
    return [(each, twin(each)) for each in methods if each != twin(each) and twin(each) in methods]


def gain(ours: Cell, base: Cell) -> Cell:
    """Over the seeds that both have."""
    assert ours.measured and base.measured
    estimate = relative_gain(ours.measured.estimate, base.measured.estimate)
    return Cell.of(Measured(estimate, [*ours.runs, *base.runs])) if estimate else Cell(None)


def headline(table: Table, task: str, metric: str, rows: Sequence[str]) -> None:
    """Give DVC these rows' scores, as far as the table has them."""
    values = table.values()
    shown = {row: round(values[row, metric], 2) for row in rows if (row, metric) in values}
    table.metrics = {f"{task}_{metric}": shown}
