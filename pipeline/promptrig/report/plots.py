"""What `dvc plots show` draws of a user's task: each method's score and validation curve."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from promptrig.claims.advice import at_full_size
from promptrig.files import write_text
from promptrig.report.inputs import Inputs
from promptrig.report.render import csv_text
from promptrig.report.table import Table

LOSS = "validation_cross_entropy"
# DVC would draw an empty cell as a loss of 0.
GAP = "NaN"


def write_plots(table: Table, inputs: Inputs, results: Path) -> None:
    metric, cells = inputs.runs[0].spec.metric, table.cells.items()
    scores = [
        (row, cell.value)
        for (row, column), cell in cells
        if column == metric and cell.measured and not cell.is_void
    ]
    write_text(results / f"plots/scores/{table.target}.csv", csv_text(("method", "score"), scores))
    # DVC's plot has a line for each method: at its full size, on the first backbone.
    runs, first = at_full_size(inputs.where(kind="main", variant=None)), dict[str, str]()
    runs = [run for run in runs if first.setdefault(run.spec.method, run.spec.row) == run.spec.row]
    methods = list(first)
    losses: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for row in run.history():
            if LOSS in row:
                losses[int(row["step"])][run.spec.method].append(row[LOSS])
    rows = (
        (step, *(fmean(seeds) if (seeds := losses[step][method]) else GAP for method in methods))
        for step in sorted(losses) or [0]
    )
    write_text(results / f"plots/curves/{table.target}.csv", csv_text(("step", *methods), rows))
