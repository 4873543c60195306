"""Table 7: parameters, counted from real modules of BART-large's shape."""

from promptrig.methods.sizes import bart_large_counts
from promptrig.report.inputs import Inputs
from promptrig.report.names import method_name
from promptrig.report.table import Cell, Column, Table


def build(inputs: Inputs) -> Table:
    table = Table(inputs.target, "Table 7: trainable parameters")
    counts = bart_large_counts()
    for row, (total, trainable) in counts.items():
        values = {"total": total, "trainable": trainable, "percent": 100 * trainable / total}
        table.cells |= {(row, column): Cell(value) for column, value in values.items()}
    columns = [
        Column("Total", "total", ","),
        Column("Trainable", "trainable", ","),
        Column("%", "percent", ".3g"),
    ]
    table.lay_out(["Method"], {row: [method_name(row)] for row in counts}, columns)
    table.notes.append(
        "Under every profile, these are counts of modules built in BART-large's shape, with 100 "
        "prompt vectors, 1,024 source tokens and 62 target tokens."
    )
    return table
