"""The SPC paper's Figures 2 and 3, and what all figures share."""

import math
from collections.abc import Sequence
from itertools import product
from textwrap import fill
from typing import Any

import numpy as np

from promptrig.claims.rules import Key
from promptrig.evaluation.metrics import ROUGE
from promptrig.methods import loss_pairs, method_name, without_loss
from promptrig.report.inputs import Inputs
from promptrig.report.table import (
    Cell,
    Column,
    Table,
    metric_name,
    task_name,
)

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#E69F00", "#009E73", "#666666"
PALETTE = (BLUE, ORANGE, GREEN, "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")
# In inches. At a phone's width, the narrow one's text keeps its size.
WIDE, NARROW = (9, 4), (4, 3.4)
LETTERS_PER_INCH = 14


def panels(figure: Any, count: int, **shared: bool) -> list[Any]:
    """Side by side, or one below the other in a narrow figure."""
    width, height = figure.get_size_inches()
    if width > NARROW[0]:
        return list(figure.subplots(1, count, squeeze=False, **shared).flat)
    figure.set_size_inches(width, height * count)
    return list(figure.subplots(count, 1, squeeze=False, **shared).flat)


def caption(figure: Any, inputs: Inputs, *remarks: str) -> None:
    """A figure gets copied without its table, so it says itself what it rests on."""
    parts = [f"{inputs.profile} profile", *inputs.distinct("backbone"), *inputs.overrides, *remarks]
    warning = ". It shows the machinery, and is no evidence." if inputs.profile == "demo" else ""
    if any(run.record.warnings for run in inputs.runs):
        warning = f"{warning or '.'}\nSome runs have warnings, which the figure's table lists."
    lines = (", ".join(parts) + warning).splitlines()
    text = "\n".join(fill(line, round(LETTERS_PER_INCH * figure.get_figwidth())) for line in lines)
    figure.supxlabel(text, fontsize="small", color=GREY, parse_math=False)


def error_bars(table: Table, keys: Sequence[Key]) -> np.ndarray:
    """[2, cells]: how far each interval reaches down and up. An absent cell gets no bar."""
    cells = [table.cells.get(key, Cell(None)) for key in keys]
    low, value, high = np.array([(c.low, c.value, c.high) for c in cells], float).T
    return np.abs([value - low, high - value])


SPC, BAR = "spc_", 0.38
ERROR_BARS = "95% intervals"


def ablation(inputs: Inputs) -> Table:
    table = inputs.table("Figure 2: ROUGE-L on QReCC, without and with SPC")
    known = inputs.distinct("method")
    families = [without for name, without in loss_pairs(known) if name.startswith(SPC)]
    if not families:
        table.notes.append(
            "`methods` has no method both with and without SPC, so each stands alone."
        )
        families = list(dict.fromkeys(map(without_loss, known)))
    methods = [each for name in families for each in (name, SPC + name) if each in known]
    table.cells = {(m, "rougeL"): inputs.score(inputs.where(method=m), "rougeL") for m in methods}
    rows = {method: [method_name(method)] for method in methods}
    table.lay_out(["Method"], rows, [Column("ROUGE-L", "rougeL")])
    ours = table.values()
    table.plot = [{"method": method, "rougeL": ours[method, "rougeL"]} for method in methods]
    paper = {key: float(text) for key, text in table.published.items()}

    def draw(figure: Any) -> None:
        sides = zip(panels(figure, 2, sharey=True), ("ours", "paper"), (ours, paper), strict=True)
        for axes, title, values in sides:
            for prefix, shift, colour in (("", -BAR / 2, BLUE), (SPC, BAR / 2, ORANGE)):
                keys = [(prefix + method, "rougeL") for method in families]
                bars = axes.bar(
                    [index + shift for index in range(len(families))],
                    [values.get(key, math.nan) for key in keys],
                    BAR,
                    yerr=error_bars(table, keys) if values is ours else None,
                    error_kw={"capsize": 2, "linewidth": 1},
                    color=colour,
                    label="with SPC" if prefix else "without SPC",
                )
                axes.bar_label(bars, fmt="%.1f", fontsize="x-small", padding=1)
            labels = [
                method_name(method).replace(" (", "\n(").replace(", ", ",\n") for method in families
            ]
            axes.set_xticks(range(len(families)), labels, fontsize="small")
            axes.set(title=title, ylim=(0, 110), yticks=range(0, 101, 20))
        figure.axes[0].set_ylabel("ROUGE-L on QReCC")
        figure.axes[1].legend(ncols=2, frameon=False, loc="upper right")
        caption(figure, inputs, ERROR_BARS)

    table.draw = draw
    return table


def prompt_length(inputs: Inputs) -> Table:
    table = inputs.table("Figure 3: SPC+Prompt against the prompt's length")
    tasks, lengths = inputs.distinct("task"), inputs.distinct("prompt_length")
    for length, task, metric in product(lengths, tasks, ROUGE):
        runs = inputs.where(task=task, prompt_length=length)
        table.cells[str(length), f"{task}/{metric}"] = inputs.score(runs, metric)
    columns = [
        Column(f"{task_name(task)} {metric_name(metric)}", f"{task}/{metric}")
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
        for axes, task in zip(panels(figure, len(tasks)), tasks, strict=True):
            for metric, colour in zip(ROUGE, (BLUE, ORANGE), strict=True):
                keys = [(str(length), f"{task}/{metric}") for length in lengths]
                scores, errors = [values[key] for key in keys], error_bars(table, keys)
                style = {"marker": "o", "capsize": 3, "color": colour, "label": metric_name(metric)}
                axes.errorbar(lengths, scores, errors, **style)
            axes.set(title=task_name(task), xlabel="Prompt length", ylabel="Score")
            axes.grid(color=GREY, alpha=0.2)
        figure.legend(
            *axes.get_legend_handles_labels(), ncols=2, frameon=False, loc="outside upper center"
        )
        caption(figure, inputs, ERROR_BARS)

    table.draw = draw
    return table
