"""Tables 2 and 3: every method, with and without SPC, on QReCC and on XSum."""

from collections import defaultdict
from typing import Any

from promptrig.report.comparison import compare, headline
from promptrig.report.inputs import Inputs
from promptrig.report.names import BASELINES, ROUGE
from promptrig.report.table import Table

TITLES = {
    "qrecc": "Table 2: query rewriting on QReCC, before and after SPC",
    "xsum": "Table 3: summarisation on XSum, before and after SPC",
}
CURVES = ("prompt_vocab", "spc_prompt_vocab")


def build(inputs: Inputs) -> Table:
    (task,) = inputs.distinct("task")
    table = Table(inputs.target, TITLES[task])
    compare(table, inputs, ROUGE, BASELINES[task])
    table.notes.append("A vocab start is the paper's bart start.")
    headline(table, task, "rouge2", ["finetune", *CURVES])
    table.plot = _validation_curves(inputs)
    return table


def _validation_curves(inputs: Inputs) -> list[dict[str, Any]]:
    """The first seed's, by step."""
    points: dict[int, dict[str, Any]] = defaultdict(lambda: dict.fromkeys(CURVES))
    for method in CURVES:
        for run in inputs.where(method=method)[:1]:
            for row in run.history():
                if "validation_cross_entropy" in row:
                    points[int(row["step"])][method] = row["validation_cross_entropy"]
    return [{"step": step, **points[step]} for step in sorted(points) or [0]]
