"""A user's own task: the methods side by side and, if it has domains, transfer between them."""

from itertools import product

from promptrig.claims.declared import spc_helps
from promptrig.files import read_json
from promptrig.report.comparison import compare, headline, twins
from promptrig.report.domain_grid import add_domain_grid
from promptrig.report.inputs import Inputs
from promptrig.report.names import ROUGE, method_name
from promptrig.report.table import Table

NO_TWINS = "To learn whether SPC helps, list a method in own_methods both with and without spc_."


def build(inputs: Inputs) -> Table:
    task, metric = inputs.target, inputs.runs[0].spec.metric
    table = Table(task, f"Methods compared on {task}")
    metrics = ROUGE if metric in ROUGE else (metric,)
    baseline = ("copy_source", "Copy the source")
    if metric not in ROUGE:
        baseline = ("commonest_label", "The commonest label")
    compare(table, inputs, metrics, baseline)
    headline(table, task, metric, inputs.distinct("method"))
    pairs = twins(inputs.distinct("method"))
    table.claims = spc_helps(task, metric, [(*pair, method_name(pair[1])) for pair in pairs])
    if not pairs:
        table.notes.append(NO_TWINS)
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
