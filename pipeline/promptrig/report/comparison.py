"""Methods side by side on one task or across domains, and the table of a user's own task."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

from promptrig.claims.rules import Key
from promptrig.claims.verdicts import Measured, has_failed
from promptrig.evaluation.intervals import interval, relative_gain
from promptrig.evaluation.metrics import get_metric
from promptrig.files import read_json
from promptrig.methods import loss_pairs, method_name
from promptrig.report.inputs import Inputs
from promptrig.report.labels import add_labels
from promptrig.report.recommendation import recommend
from promptrig.report.table import Cell, Column, Table, baseline_row, metric_name
from promptrig.runs.folder import RunFolder

GAIN_NOTE = (
    "Gain is the relative change, in percent, from the same method without its loss, paired "
    "by example and over the seeds that both have. Where a claim is about it, its interval has "
    "the verdict's level. Failed runs give no interval."
)


def compare(
    table: Table, inputs: Inputs, metrics: Sequence[str], baseline: tuple[str, str]
) -> None:
    """`baseline` is the key and name of the trivial answer's row."""
    main = {"kind": "main", "variant": None}
    runs = {name: inputs.where(method=name, **main) for name in inputs.distinct("method", **main)}
    methods = sorted(runs, key=lambda method: not runs[method][0].spec.epochs)
    for method in methods:
        table.cells |= {(method, metric): inputs.score(runs[method], metric) for metric in metrics}
    family, pairs = inputs.family, loss_pairs(methods)
    for (method, without), metric in product(pairs, metrics):
        alpha = family.alpha(runs[method][0].spec, runs[without][0].spec, metric)
        cells = table.cells[method, metric], table.cells[without, metric]
        table.cells[method, f"gain_{metric}"] = gain(*cells, alpha)
    for metric in metrics:
        table.cells[baseline[0], metric] = inputs.baseline(runs[methods[0]], metric)
    columns = [Column(metric_name(metric), metric) for metric in metrics]
    if pairs:
        columns += [
            Column(f"{metric_name(key)} gain %", f"gain_{key}", "+z.1f", "+z.1f") for key in metrics
        ]
        table.notes.append(GAIN_NOTE)
    rows = {method: [method_name(method)] for method in methods} | {baseline[0]: [baseline[1]]}
    if "untuned" in runs and runs["untuned"][0].spec.template:
        rows["untuned"] = [f"{method_name('untuned')} (zero-shot)"]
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


EXTENSION = "SPC on a decoder-only model is our extension: the paper uses encoder-decoders."
NO_SPC_PAIR = "To learn whether SPC helps, list a method in own_methods both with and without spc_."


def own_task(inputs: Inputs) -> Table:
    task, metric = inputs.target, inputs.runs[0].spec.metric
    table = inputs.table(f"Methods compared on {task}")
    metrics = get_metric(metric).columns or (metric,)
    if inputs.dataset:
        baseline = baseline_row(inputs.dataset)
    elif inputs.runs[0].spec.labels:
        baseline = ("commonest_label", "The most common label")
    else:
        baseline = ("copy_source", "Copy the source")
    compare(table, inputs, metrics, baseline)
    table.notes += [note for run in inputs.where(variant=None) for note in run.record.metric_notes]
    headline(table, task, metric, inputs.distinct("method"))
    table.advice = recommend(table, inputs, metric, baseline)
    if inputs.runs[0].spec.labels:
        main = {"kind": "main", "variant": None}
        seeds = {m: inputs.where(method=m, **main) for m in inputs.distinct("method", **main)}
        add_labels(table, seeds, table.advice.leader)
    if any(run.spec.loss == "spc" and run.record.decoder_only for run in inputs.runs):
        table.notes.append(EXTENSION)
    if not loss_pairs(inputs.distinct("method")):
        table.notes.append(NO_SPC_PAIR)
    if shots := inputs.distinct("shots", kind="transfer"):
        assert inputs.data is not None
        names = read_json(inputs.data / "domains.json")
        methods = inputs.distinct("method", kind="transfer")
        runs = {
            (start, end, method): inputs.where(
                method=method, variant=end, source_task=None if start == end else f"{task}-{start}"
            )
            for start, method, end in product(names, methods, names)
        }
        title = f"{shots[0]}-shot across domains"
        add_domain_grid(table, inputs, runs, names, metrics, baseline, title)
    return table
