"""Figure 2, each method beside its SPC twin, and Figure 3, scores against the prompt's length."""

from itertools import product
from typing import Any

from promptrig.config.catalogue import SPC
from promptrig.errors import UserError
from promptrig.report.drawing import BLUE, GREY, ORANGE, caption
from promptrig.report.inputs import Inputs, score
from promptrig.report.names import METRICS, ROUGE, method_name, task_name
from promptrig.report.published import published
from promptrig.report.table import Column, Table

BAR = 0.38


def ablation(inputs: Inputs) -> Table:
    table = Table(inputs.target, "Figure 2: ROUGE-L on QReCC, without and with SPC")
    known = inputs.distinct("method")
    twins = [method for method in known if SPC + method in known]
    if not twins:
        raise UserError("Figure 2 needs a method and its SPC twin, and `methods` has no such pair.")
    methods = [prefix + method for method in twins for prefix in ("", SPC)]
    table.cells = {(m, "rougeL"): score(inputs.where(method=m), "rougeL") for m in methods}
    rows = {method: [method_name(method)] for method in methods}
    table.lay_out(["Method"], rows, [Column("ROUGE-L", ["rougeL"])])
    ours = table.values()
    table.plot = [{"method": method, "rougeL": ours[method, "rougeL"]} for method in methods]
    paper = {key: float(text) for key, text in published(inputs.target).items()}

    def draw(figure: Any) -> None:
        panels = zip(
            figure.subplots(1, 2, sharey=True), ("ours", "paper"), (ours, paper), strict=True
        )
        for axes, title, values in panels:
            for prefix, shift, colour in (("", -BAR / 2, BLUE), (SPC, BAR / 2, ORANGE)):
                bars = axes.bar(
                    [index + shift for index in range(len(twins))],
                    [values.get((prefix + method, "rougeL"), float("nan")) for method in twins],
                    BAR,
                    color=colour,
                    label="with SPC" if prefix else "without SPC",
                )
                axes.bar_label(bars, fmt="%.1f", fontsize="x-small")
            labels = [method_name(method).replace(" (", "\n(") for method in twins]
            axes.set_xticks(range(len(twins)), labels, fontsize="small")
            axes.set(title=title, ylim=(0, 100))
        figure.axes[0].set_ylabel("ROUGE-L on QReCC")
        figure.axes[1].legend(ncols=2, frameon=False, loc="upper right")
        caption(figure, inputs)

    table.draw = draw
    return table


def prompt_length(inputs: Inputs) -> Table:
    table = Table(inputs.target, "Figure 3: SPC+Prompt against the prompt's length")
    tasks, lengths = inputs.distinct("task"), inputs.distinct("prompt_length")
    for length, task, metric in product(lengths, tasks, ROUGE):
        runs = inputs.where(task=task, prompt_length=length)
        table.cells[str(length), f"{task}/{metric}"] = score(runs, metric)
    columns = [
        Column(f"{task_name(task)} {METRICS[metric]}", [f"{task}/{metric}"])
        for task, metric in product(tasks, ROUGE)
    ]
    table.lay_out(["Prompt length"], {str(length): [str(length)] for length in lengths}, columns)
    table.notes.append("These are test scores. To choose a length, use a search on validation.")
    values = table.values()
    table.plot = [
        {"prompt_length": n, **{task: values[str(n), f"{task}/rougeL"] for task in tasks}}
        for n in lengths
    ]

    def draw(figure: Any) -> None:
        for axes, task in zip(figure.subplots(1, len(tasks)), tasks, strict=True):
            for metric, colour in zip(ROUGE, (BLUE, ORANGE), strict=True):
                scores = [values[str(length), f"{task}/{metric}"] for length in lengths]
                axes.plot(lengths, scores, marker="o", color=colour, label=METRICS[metric])
            axes.set(title=task_name(task), xlabel="Prompt length", ylabel="Score")
            axes.grid(color=GREY, alpha=0.2)
            axes.legend(frameon=False)
        caption(figure, inputs)

    table.draw = draw
    return table
