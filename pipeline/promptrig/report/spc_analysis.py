"""The comparisons that the SPC paper makes in its text: a prompt's position, and cost."""

from statistics import fmean

from promptrig.config.catalogue import POSITIONS
from promptrig.report.inputs import Inputs
from promptrig.report.names import METRICS, ROUGE, method_name, task_name
from promptrig.report.provenance import machine
from promptrig.report.spc_transfer import seen_in_pretraining
from promptrig.report.table import Cell, Column, Table
from promptrig.runs.folder import RunFolder

STABLE_WITHIN = 0.01
COST_COLUMNS = [
    Column("Trainable", "trainable", ",.0f"),
    Column("Epochs to stabilise", "epochs", ".3g"),
    Column("Effective FLOP (M)", "effective_flop", ",.4g"),
    Column("Seconds a step", "seconds_per_step", ".3f"),
    Column("Peak memory (MB)", "peak_memory_mb", ",.0f"),
]


def position(inputs: Inputs) -> Table:
    table, columns = Table(inputs.target, "SPC+Prompt by the prompt's position"), []
    rows = {side: [side.capitalize()] for side in POSITIONS} | {"baseline": ["Trivial baseline"]}
    for task in inputs.distinct("task"):
        (main,) = inputs.distinct("metric", task=task)
        for metric in ROUGE if main in ROUGE else [main]:
            columns.append(Column(f"{task_name(task)} {METRICS[metric]}", f"{task}/{metric}"))
            for side in POSITIONS:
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
    table, methods = (
        Table(inputs.target, "The cost of training on QReCC"),
        inputs.distinct("method"),
    )
    for method in methods:
        costs = [_cost(run) for run in inputs.where(method=method)]
        table.cells |= {(method, key): Cell(fmean(c[key] for c in costs)) for key in costs[0]}
    table.lay_out(["Method"], {method: [method_name(method)] for method in methods}, COST_COLUMNS)
    machines = {machine(run.record["provenance"]) for run in inputs.runs}
    table.notes += [
        "The paper's effective FLOP is trainable parameters times epochs to stabilise, and counts "
        "no operations. Stable here is the first validation cross-entropy within 1% of the best. "
        "The paper's prefix figures are for a two-sided prefix, of either start.",
        f"Measured on {'; '.join(sorted(machines))}. Steps leave out filling the encoder cache.",
    ]
    return table


def epochs_to_stabilise(history: list[dict[str, float]]) -> float:
    key = "validation_cross_entropy"
    losses = {row["epoch"]: row[key] for row in history if key in row and row["step"]}
    good_enough = (1 + STABLE_WITHIN) * min(losses.values())
    return min(epoch for epoch, loss in losses.items() if loss <= good_enough)


def _cost(run: RunFolder) -> dict[str, float]:
    trainable, training = run.record["parameters"]["trainable"], run.record["training"]
    epochs = epochs_to_stabilise(run.history())
    return {
        "trainable": trainable,
        "epochs": epochs,
        "effective_flop": trainable * epochs / 1e6,
        "seconds_per_step": training["seconds"] / training["steps"],
        "peak_memory_mb": run.record["provenance"]["peak_memory_mb"],
    }
