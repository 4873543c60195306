"""Methods side by side on one task or across domains."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

from promptrig.claims.advice import at_full_size
from promptrig.claims.rules import Key
from promptrig.claims.verdicts import Measured, has_failed
from promptrig.evaluation.intervals import interval, relative_gain
from promptrig.methods import loss_pairs, method_name
from promptrig.report.inputs import Inputs
from promptrig.report.table import Cell, Column, Table, metric_name
from promptrig.runs.folder import RunFolder

GAIN_NOTE = (
    "Gain is the relative change, in percent, from the same method without its loss, paired "
    "by example and over the seeds that both have. Where a claim is about it, its interval has "
    "the verdict's level. Failed runs give no interval."
)


def compare(
    table: Table,
    inputs: Inputs,
    metrics: Sequence[str],
    baseline: tuple[str, str],
    further: Sequence[str] = (),
) -> None:
    """`baseline` is the key and name of the trivial answer's row. `further` metrics get no gain."""
    methods = list(runs := inputs.rows())
    shown = [*metrics, *further]
    for method in methods:
        table.cells |= {(method, metric): inputs.score(runs[method], metric) for metric in shown}
    family, pairs = inputs.family, loss_pairs(methods)
    for (method, without), metric in product(pairs, metrics):
        alpha = family.alpha(runs[method][0].spec, runs[without][0].spec, metric)
        cells = table.cells[method, metric], table.cells[without, metric]
        table.cells[method, f"gain_{metric}"] = gain(*cells, alpha)
    # A smaller sample's most common label may be another.
    for metric in shown:
        table.cells[baseline[0], metric] = inputs.baseline(
            at_full_size([seeds[0] for seeds in runs.values()]), metric
        )
    columns = [Column(metric_name(metric), metric) for metric in shown]
    if pairs:
        columns += [
            Column(f"{metric_name(key)} gain %", f"gain_{key}", "+z.1f", "+z.1f") for key in metrics
        ]
        table.notes.append(GAIN_NOTE)
    rows = {method: [method_name(method)] for method in methods} | {baseline[0]: [baseline[1]]}
    for row, (first, *_) in runs.items():
        if first.spec.method == "untuned" and first.spec.template:
            rows[row][0] += " (zero-shot)"
    table.lay_out(["Method"], rows, columns)


def gain(ours: Cell, base: Cell, alpha: float) -> Cell:
    """Over the seeds that both have."""
    assert ours.measured and base.measured
    estimate = relative_gain(ours.measured.estimate, base.measured.estimate)
    if not estimate or ours.is_void:
        return Cell(None)
    measured = Measured(estimate, [*ours.runs, *base.runs])
    low, high = (None, None) if has_failed(measured.runs) else interval(estimate, alpha)
    return Cell(estimate.value, low, high, measured)


def headline(table: Table, task: str, metric: str, rows: Sequence[str]) -> None:
    """Give DVC these rows' scores, as far as the table has them."""
    values = table.values()
    scored = [
        row for row in rows if (row, metric) in values and not table.cells[row, metric].is_void
    ]
    shown = {row: round(values[row, metric], 2) for row in scored}
    table.metrics = {f"{task}_{metric}": shown}


# The runs of each source domain, target domain and method.
Runs = Mapping[tuple[str, str, str], Sequence[RunFolder]]


def add_domain_grid(
    table: Table,
    inputs: Inputs,
    runs: Runs,
    names: Mapping[str, str],
    metrics: Sequence[str],
    baseline: tuple[str, str],
    title: str = "",
) -> None:
    """`names` are the domains', by key. `baseline` is the trivial answer's key and name."""
    methods = list(dict.fromkeys(method for _, _, method in runs))
    for ((source, target, method), seeds), metric in product(runs.items(), metrics):
        table.cells[f"{source}/{method}", f"{target}/{metric}"] = inputs.score(seeds, metric)
    for ((_, target, _), seeds), metric in product(runs.items(), metrics):
        table.cells[baseline[0], f"{target}/{metric}"] = inputs.baseline(seeds, metric)

    def emphasis(row: str, column: str, values: Mapping[Key, float]) -> tuple[bool, bool]:
        source = row.partition("/")[0]
        scores = (values.get((f"{source}/{each}", column), math.nan) for each in methods)
        rivals = [score for score in scores if not math.isnan(score)]
        in_domain = column.startswith(f"{source}/")
        return len(rivals) > 1 and values[row, column] == max(rivals), in_domain

    rows = {
        f"{source}/{method}": [names[source] if method == methods[0] else "", method_name(method)]
        for source, _, method in runs
    }
    rows[baseline[0]] = ["", baseline[1]]
    for metric in metrics:
        columns = [Column(name, f"{key}/{metric}") for key, name in names.items()]
        heading = ", ".join(filter(None, (title, metric_name(metric))))
        table.lay_out(["Source", "Method"], rows, columns, emphasis, heading)
    table.notes.append(
        "A score is on its column's domain. Bold is the best method for a pair of domains, however "
        "small its lead. Underlined is in-domain, with no transfer."
    )
