"""The verdicts on a table's claims."""

from collections.abc import Sequence

from promptrig.claims.declared import declared
from promptrig.claims.verdicts import Verdict, decide
from promptrig.report.published import published
from promptrig.report.table import Table


def judge(table: Table, overrides: Sequence[str]) -> list[Verdict]:
    family = table.claims or declared().claims
    cells = {key: cell.measured for key, cell in table.cells.items() if cell.measured}
    paper = {key: float(text) for key, text in published(table.target).items()}
    return [
        decide(claim, len(family), cells, paper, overrides)
        for claim in family
        if claim.table == table.target
    ]
