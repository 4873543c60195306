"""The SPC paper's Tables 2 to 6, and the comparisons that it makes in its text."""

from collections import defaultdict
from itertools import permutations, product
from statistics import fmean
from typing import Any

from promptrig.data.datasets.domains import DOMAINS
from promptrig.evaluation.metrics import ROUGE, get_metric
from promptrig.methods import method_name
from promptrig.report.comparison import add_domain_grid, compare, headline
from promptrig.report.inputs import Inputs
from promptrig.report.plots import GAP
from promptrig.report.table import (
    Cell,
    Column,
    Table,
    baseline_row,
    metric_name,
    task_name,
)
from promptrig.runs.folder import RunFolder

TITLES = {
    "qrecc": "Table 2: query rewriting on QReCC, before and after SPC",
    "xsum": "Table 3: summarisation on XSum, before and after SPC",
}
CURVES = ("prompt_vocab", "spc_prompt_vocab")


def methods_table(inputs: Inputs) -> Table:
    (task,) = inputs.distinct("task")
    table = inputs.table(TITLES[task])
    compare(table, inputs, ROUGE, baseline_row(task))
    table.notes.append("The vocab initialisation is the one that the paper calls bart.")
    headline(table, task, "rouge2", ["finetune", *CURVES])
    table.plot = _validation_curves(inputs)
    return table


def _validation_curves(inputs: Inputs) -> list[dict[str, Any]]:
    """The first seed's, by step."""
    points: dict[int, dict[str, Any]] = defaultdict(lambda: dict.fromkeys(CURVES, GAP))
    for method in CURVES:
        for run in inputs.where(method=method)[:1]:
            for row in run.history():
                if "validation_cross_entropy" in row:
                    points[int(row["step"])][method] = row["validation_cross_entropy"]
    return [{"step": step, **points[step]} for step in sorted(points) or [0]]


# Only the LM-adapted and 1.1 checkpoints were pretrained without labelled tasks.
UNLABELLED_T5 = ("lm-adapt", "v1_1")


def across_domains(inputs: Inputs) -> Table:
    table = inputs.table(f"Table 4: {_shots(inputs)} summarisation across domains")
    runs = {
        (source, target, method): _runs(inputs, source, target, method=method)
        for source, method, target in product(DOMAINS, inputs.distinct("method"), DOMAINS)
    }
    names = {domain: task_name(domain) for domain in DOMAINS}
    add_domain_grid(table, inputs, runs, names, ROUGE, baseline_row("xsum"))
    return table


def paraphrase(inputs: Inputs) -> Table:
    title = f"Table 5: paraphrase detection, in-domain and {_shots(inputs)} across"
    table, rows = inputs.table(title), {}
    tasks, sizes = inputs.distinct("task"), inputs.distinct("variant")
    pairs = [(a, b) for a in tasks for b in sorted(tasks, key=a.__ne__)]
    for (source, target), method in product(pairs, inputs.distinct("method")):
        row = f"{source}/{target}/{method}"
        rows[row] = [task_name(source), task_name(target), method_name(method)]
        for size, metric in product(sizes, ("f1", "share_same", "share_other")):
            runs = _runs(inputs, source, target, method=method, variant=size)
            table.cells[row, f"{size}/{metric}"] = inputs.score(runs, metric)
    for target in tasks:
        rows[row := f"{target}/always_same"] = ["", task_name(target), 'Always "same"']
        for size, metric in product(sizes, ("f1", "share_same", "share_other")):
            runs = inputs.where(task=target, variant=size, kind="main")
            table.cells[row, f"{size}/{metric}"] = inputs.baseline(runs, metric)
    labels = ["Source", "Target", "Method"]
    table.lay_out(labels, rows, [Column(f"{size.capitalize()} F1", f"{size}/f1") for size in sizes])
    shares = [
        Column(f"{size.capitalize()}, {answer}", f"{size}/share_{answer}", ".0f", ".0f")
        for size, answer in product(sizes, ("same", "other"))
    ]
    table.lay_out(labels, rows, shares, title="Shares of the answers, in percent")
    backbones = {size: " and ".join(inputs.distinct("backbone", variant=size)) for size in sizes}
    table.notes.append(
        f"Small is {backbones['small']} and large is {backbones['large']}; the paper's are the "
        'LM-adapted T5-small and T5-XL. F1 is that of "same". Other is an answer that is '
        "neither label."
    )
    table.notes += seen_in_pretraining(inputs.runs)
    return table


def across_tasks(inputs: Inputs) -> Table:
    table, rows = inputs.table("Table 6: transfer across tasks"), {}
    shots = {"zero_shot": 0, "few_shot": max(inputs.distinct("shots"))}
    for source, target in permutations(inputs.distinct("source_task")):
        key, name = baseline_row(target)
        for method in [*inputs.distinct("method"), None]:
            row = f"{source}/{target}/{method or key}"
            rows[row] = [
                task_name(source),
                task_name(target),
                method_name(method) if method else name,
            ]
            for (column, count), metric in product(shots.items(), ROUGE):
                runs = inputs.where(
                    task=target, shots=count, **({"method": method} if method else {})
                )
                score = inputs.score if method else inputs.baseline
                table.cells[row, f"{column}/{metric}"] = score(runs, metric)
    headings = {"zero_shot": "Zero-shot", "few_shot": _shots(inputs).capitalize()}
    columns = [
        Column(f"{headings[key]} {metric_name(metric)}", f"{key}/{metric}")
        for key, metric in product(shots, ROUGE)
    ]
    table.lay_out(["Source", "Target", "Method"], rows, columns)
    table.notes.append("The sources are Tables 2 and 3's runs.")
    return table


def seen_in_pretraining(runs: list[RunFolder]) -> list[str]:
    backbones = {run.spec.backbone.lower() for run in runs if run.spec.labels}
    if any("t5" in name and not any(mark in name for mark in UNLABELLED_T5) for name in backbones):
        return ["The original T5 and Flan-T5 saw MRPC and QQP in their own training."]
    return []


def _runs(inputs: Inputs, source: str, target: str, **settings: str) -> list[RunFolder]:
    return inputs.where(task=target, source_task=None if source == target else source, **settings)


def _shots(inputs: Inputs) -> str:
    count = max(inputs.distinct("shots", kind="transfer"))
    return f"{count}-shot" if count else "zero-shot"


STABLE_WITHIN = 0.01
COST_COLUMNS = [
    Column("Trainable", "trainable", ",.0f"),
    Column("Epochs to stabilise", "epochs", ".3g"),
    Column("Effective FLOP (M)", "effective_flop", ",.4g"),
    Column("Seconds a step", "seconds_per_step", ".3f"),
    Column("Peak memory (MB)", "peak_memory_mb", ",.0f"),
]


def position(inputs: Inputs) -> Table:
    table, columns = inputs.table("SPC+Prompt by the prompt's position"), []
    sides = inputs.distinct("prompt_position")
    rows = {side: [side.capitalize()] for side in sides} | {"baseline": ["Trivial baseline"]}
    for task in inputs.distinct("task"):
        (main,) = inputs.distinct("metric", task=task)
        for metric in get_metric(main).columns or [main]:
            columns.append(Column(f"{task_name(task)} {metric_name(metric)}", f"{task}/{metric}"))
            for side in sides:
                runs = inputs.where(task=task, prompt_position=side)
                table.cells[side, f"{task}/{metric}"] = inputs.score(runs, metric)
            table.cells["baseline", f"{task}/{metric}"] = inputs.baseline(runs, metric)
    table.lay_out(["Position"], rows, columns)
    table.notes.append(
        "The paper gives no figures. It finds the decoder better for generation, and prompts the "
        'encoder for paraphrase. The baselines copy the question, and always answer "same".'
    )
    table.notes += seen_in_pretraining(inputs.runs)
    return table


def cost(inputs: Inputs) -> Table:
    table = inputs.table("The cost of training on QReCC")
    methods = inputs.distinct("method")
    for method in methods:
        runs = inputs.where(method=method)
        if not (costs := [_cost(run) for run in runs if not run.record.error]):
            table.cells[method, "epochs"] = Cell(0, read_from=runs)
            continue
        for key in costs[0]:
            # A run that failed, or had not levelled off, still took its time and memory.
            read_from = runs if key in ("epochs", "effective_flop") else ()
            table.cells[method, key] = Cell(fmean(c[key] for c in costs), read_from=read_from)
    table.lay_out(["Method"], {method: [method_name(method)] for method in methods}, COST_COLUMNS)
    machines = {run.record.provenance.machine for run in inputs.runs}
    table.notes += [
        "The paper's effective FLOP is trainable parameters times epochs to stabilise, and counts "
        "no operations. Stable here is the first validation cross-entropy within 1% of the best. "
        "The paper's prefix figures are for a two-sided prefix, with either initialisation.",
        f"Measured on {'; '.join(sorted(machines))}. Steps leave out filling the encoder cache.",
    ]
    return table


def epochs_to_stabilise(history: list[dict[str, float]]) -> float:
    key = "validation_cross_entropy"
    losses = {row["epoch"]: row[key] for row in history if key in row and row["step"]}
    good_enough = (1 + STABLE_WITHIN) * min(losses.values())
    return min(epoch for epoch, loss in losses.items() if loss <= good_enough)


def _cost(run: RunFolder) -> dict[str, float]:
    trainable, training = run.record.parameters.trainable, run.record.training
    epochs = epochs_to_stabilise(run.history())
    return {
        "trainable": trainable,
        "epochs": epochs,
        "effective_flop": trainable * epochs / 1e6,
        "seconds_per_step": training.seconds / training.steps,
        "peak_memory_mb": run.record.provenance.peak_memory_mb,
    }
