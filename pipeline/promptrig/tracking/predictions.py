"""A run's predictions as an MLflow table, which the evaluation view sets beside other runs'."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

TABLE = "predictions.json"
# The view loads each run's whole table into the browser. The JSON Lines files have every row.
MAX_ROWS, MAX_SHOWN_SOURCE = 1000, 100
# The view matches rows by the first column, and compares the second.
COLUMNS = ("example", "prediction", "reference", "source", "id")

Row = Mapping[str, Any]


def prediction_table(folder: Path, read: Callable[[str], Iterable[Row]]) -> dict[str, list[str]]:
    """By column. `read` gives the rows of one of the test sets whose predictions `folder` holds."""
    files = sorted(folder.glob("predictions*.jsonl"))
    test_sets = [file.stem.partition(".")[2] for file in files]
    rows = [
        _row(row, f"{test_set} {number}".strip())
        for test_set in test_sets
        for number, row in enumerate(sorted(read(test_set), key=_is_other_term)[:MAX_ROWS], 1)
    ]
    return {name: [row[name] for row in rows] for name in COLUMNS}


def _is_other_term(row: Row) -> bool:
    """Every run on analogies is asked for term D, and only some for the others."""
    return bool(row.get("position", "D") != "D")


def _row(row: Row, place: str) -> dict[str, str]:
    texts = {name: str(row.get(name, "")) for name in COLUMNS}
    if "terms" in row:
        # Each method words its prompt in its own way, and the analogy is the same for all.
        terms = (
            "x" if at == row["position"] else t for at, t in zip("ABCD", row["terms"], strict=True)
        )
        texts["source"] = "{} : {} :: {} : {}".format(*terms)
        place = place.rpartition(" ")[0]
    source = texts["source"]
    if len(source) > MAX_SHOWN_SOURCE:
        source = f"{source[:MAX_SHOWN_SOURCE]}\N{HORIZONTAL ELLIPSIS}"
    # The view starts with one column beside the outputs, and cuts off its end. So that one holds
    # the reference too, and first.
    return texts | {"example": f"[{place}] Reference: {texts['reference']}\nInput: {source}"}
