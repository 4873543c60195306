"""The papers' numbers. They stay text, so that each keeps the digits it was printed with."""

from functools import cache
from pathlib import Path

from ruamel.yaml import YAML


@cache
def published(target: str) -> dict[tuple[str, str], str]:
    """By row and column."""
    if target == "spc_figure2":  # Its bars are Table 2's.
        return published("spc_table2")
    rows = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml")).get(target, {})
    columns = rows.pop("columns", "").split()
    return {
        (row, column): value
        for row, values in rows.items()
        for column, value in zip(columns, values.split(), strict=False)
    }
