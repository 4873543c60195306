"""What the figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from promptrig.claims.rules import Key
from promptrig.report.inputs import Inputs
from promptrig.report.table import Cell, Table

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY = "#0072B2", "#E69F00", "#666666"


def caption(figure: Any, inputs: Inputs, *remarks: str) -> None:
    """A figure gets copied without its table, so it says itself what it rests on."""
    parts = [f"{inputs.profile} profile", *inputs.distinct("backbone"), *inputs.overrides, *remarks]
    warning = ". It shows the machinery, and is no evidence." * (inputs.profile == "demo")
    if any(run.warnings for run in inputs.runs):
        warning = f"{warning or '.'}\nSome runs have warnings, which the figure's table lists."
    text = ", ".join(parts) + warning
    figure.supxlabel(text, fontsize="small", color=GREY, parse_math=False)


def error_bars(table: Table, keys: Sequence[Key]) -> np.ndarray:
    """[2, cells]: how far each interval reaches down and up. An absent cell gets no bar."""
    cells = [table.cells.get(key, Cell(None)) for key in keys]
    low, value, high = np.array([(c.low, c.value, c.high) for c in cells], float).T
    return np.abs([value - low, high - value])
