"""Transfer from each domain to each other, as in the SPC paper's Table 4."""

from collections.abc import Mapping, Sequence
from itertools import product

from promptrig.claims.rules import Key
from promptrig.report.inputs import Inputs
from promptrig.report.names import METRICS, method_name
from promptrig.report.table import Column, Table
from promptrig.runs.folder import RunFolder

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
        rivals = [values[key] for m in methods if (key := (f"{source}/{m}", column)) in values]
        in_domain = column.startswith(f"{source}/")
        return len(rivals) > 1 and values[row, column] == max(rivals), in_domain

    rows = {
        f"{source}/{method}": [names[source] * (method == methods[0]), method_name(method)]
        for source, _, method in runs
    }
    rows[baseline[0]] = ["", baseline[1]]
    for metric in metrics:
        columns = [Column(name, f"{key}/{metric}") for key, name in names.items()]
        heading = ", ".join(filter(None, (title, METRICS[metric])))
        table.lay_out(["Source", "Method"], rows, columns, emphasis, heading)
    table.notes.append(
        "A score is on its column's domain. Bold is the best method for a pair of domains, however "
        "small its lead. Underlined is in-domain, with no transfer."
    )
