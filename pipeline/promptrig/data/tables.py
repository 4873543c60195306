"""What the reader of every format shares: a table, its limits, and matching column names."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from promptrig.errors import UserError

MAX_ROWS = 2_000_000
HEADER_WITHIN_ROWS = 50
MAX_NAMES_SHOWN = 20

# One row's texts, by column name.
Fields = dict[str, str]


class Table(NamedTuple):
    # Each row's texts in the columns that were asked for, as a model reads them.
    fields: list[Fields]
    # The file's own columns, and each row's text in each. Empty unless the whole was asked for.
    names: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    # The same cells as the file stores them, if it has types: JSON's values, or xlsx's `Formatted`.
    values: Sequence[Sequence[Any]] = ()
    # A Parquet file's own `pyarrow.Table`.
    arrow: Any = None


class Formatted(NamedTuple):
    """A spreadsheet's cell. It stores a typed 50% as 0.5 and a format."""

    value: Any
    number_format: str = "General"


class MissingColumns(UserError):
    """The file has no header, or no keys, with the columns that were asked for."""


def check_rows(count: int, name: str) -> None:
    if count > MAX_ROWS:
        raise UserError(
            f"{name} has more than {MAX_ROWS:,} rows, which is the limit. Use a sample of them."
        )


def fold_name(name: str) -> str:
    """A column's name without case or stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_blank(cells: Iterable[str]) -> bool:
    return not any(map(str.strip, cells))


def has_columns(names: Iterable[str], columns: Sequence[str]) -> bool:
    return set(map(fold_name, columns)) <= set(map(fold_name, names))


def position(names: Sequence[str], column: str, place: str) -> int | None:
    """Where `column` is among `names`. An exact match wins over one that ignores case."""
    found = [at for at, name in enumerate(names) if name == column]
    found = found or [at for at, name in enumerate(names) if fold_name(name) == fold_name(column)]
    if len(found) > 1:
        raise UserError(f"{place} has {len(found)} columns named `{column}`. Rename all but one.")
    return found[0] if found else None


def check_is_header(
    header: Sequence[str], above: Iterable[Sequence[str]], columns: Sequence[str], place: str
) -> None:
    """A cell of data may spell one column's name. Then the rows above it are no titles."""

    def width(cells: Sequence[str]) -> int:
        return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)

    wide = next((row for row in above if width(row) >= width(header)), None)
    if wide and len(set(columns)) == 1:
        raise MissingColumns(
            f"{missing_columns([(place, wide)], columns)} A later row spells `{columns[0]}`: if "
            "that is the header, delete the rows above it."
        )


def positions(names: Sequence[str], columns: Sequence[str], place: str) -> dict[str, int]:
    found = {column: position(names, column, place) for column in columns}
    if None in found.values():
        raise missing_columns([(place, names)], columns)
    return {column: at for column, at in found.items() if at is not None}


def missing_columns(
    rows: Sequence[tuple[str, Sequence[str]]], columns: Sequence[str]
) -> MissingColumns:
    """The error for the likeliest header among `rows`, each given with its place."""

    def likeness(row: tuple[str, Sequence[str]]) -> tuple[int, int, bool]:
        names = [fold_name(name[:200]) for name in row[1] if name.strip()]
        close = sum(
            bool(difflib.get_close_matches(fold_name(c), names, cutoff=0.75)) for c in columns
        )
        return sum(fold_name(column) in names for column in columns), close, len(names) > 1

    place, cells = max(rows, key=likeness)
    names = [" ".join(cell.split())[:60] for cell in cells if cell.strip()]
    absent = next(column for column in columns if not has_columns(cells, [column]))
    spelled = {fold_name(name): name for name in names}
    close = difflib.get_close_matches(fold_name(absent), spelled, n=1)
    hint = f" Did you mean `{spelled[close[0]]}`?" if close else ""
    if absent.isdecimal() and not all(map(str.isdecimal, names)):
        hint = " If its first row is data, give --no-header, or `header: false` in a task."
    shown = ", ".join(names[:MAX_NAMES_SHOWN]) + (", ..." if names[MAX_NAMES_SHOWN:] else "")
    return MissingColumns(
        f"{place} has no column `{absent}`.{hint} Its columns: {shown or 'none'}."
    )


def whole_table(fields: list[Fields], names: list[str], rows: list[list[str]]) -> Table:
    """Its rows have one length. Columns at the end with neither a name nor a text are dropped."""
    width = len(names)
    while width and not names[width - 1].strip():
        width -= 1
    for row in rows:
        while not is_blank(row[width:]):
            width += 1
    names, *rows = (row[:width] + [""] * (width - len(row)) for row in (names, *rows))
    return Table(fields, names, rows)


def numbered_columns(width: int) -> list[str]:
    return list(map(str, range(width)))
