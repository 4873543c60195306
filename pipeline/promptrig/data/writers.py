"""A user's table with any new columns, as CSV, JSON Lines, Parquet or xlsx."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from promptrig.console import say
from promptrig.data.arrow_tables import json_values
from promptrig.data.fields import ABSENT, JsonObject, Number, dumped
from promptrig.data.tables import Formatted, Table
from promptrig.errors import UserError
from promptrig.files import staged

# What a spreadsheet would compute. A plain number, such as the label -1, is no formula.
FORMULA = re.compile(r"(?![+-][0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?\Z)[=+\-@\t\r]")
XLSX_ROWS, XLSX_CHARACTERS, XLSX_DIGITS = 1_048_576, 32_767, 15
# XML cannot hold these, and a spreadsheet reads them from an escape.
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

# For each row.
Added = Iterable[Sequence[str]]


def check_writable(table: Table, path: Path) -> None:
    """Before any output is generated, so that no work is lost to a refusal."""
    if (suffix := path.suffix.lower()) not in WRITERS:
        raise UserError(f"{path} must end in {', '.join(WRITERS)}, which decides its format.")
    if path.exists():
        raise UserError(f"{path} exists already. Name a new file for --out.")
    repeated = [name for name, count in Counter(table.names).items() if count > 1]
    if repeated and suffix in (".jsonl", ".parquet"):
        raise UserError(f"{path} cannot hold two columns named `{repeated[0]}`. Rename one.")
    if suffix == ".xlsx":
        longest = max((len(cell) for row in table.rows for cell in row), default=0)
        if len(table.rows) >= XLSX_ROWS or longest > XLSX_CHARACTERS:
            raise UserError(
                f"xlsx holds {XLSX_ROWS:,} rows, and {XLSX_CHARACTERS:,} characters in a cell. "
                "This table has more, so name a .csv, .jsonl or .parquet file."
            )


def write_table(table: Table, columns: Sequence[str], added: Added, path: Path) -> None:
    """`added` has the new cells, which are asked for only once the file can be written."""
    with staged(path) as draft:
        draft.touch()
        WRITERS[path.suffix.lower()](table, columns, added, draft)


def csv_lines(table: Table, columns: Sequence[str], added: Added) -> Iterator[str]:
    """Without line ends. The header waits for the first row, in case there never is one."""
    marked = 0

    def line(cells: Sequence[str]) -> str:
        nonlocal marked
        safe = [f"'{cell}" if FORMULA.match(cell) else cell for cell in cells]
        marked += sum(one != other for one, other in zip(safe, cells, strict=True))
        # With its own line end, csv quotes a cell that holds either of its two characters.
        csv.writer(text := io.StringIO()).writerow(safe)
        return text.getvalue().removesuffix("\r\n")

    rows = (line([*row, *new]) for row, new in zip(table.rows, added, strict=True))
    first = next(rows, None)
    yield line([*table.names, *columns])
    yield from [] if first is None else [first]
    yield from rows
    if marked:
        say(
            f"{marked:,} cell{'s' if marked > 1 else ''} got an apostrophe, or a spreadsheet would "
            "take them for formulas. --out with a .jsonl, .parquet or .xlsx file changes none."
        )


def _write_csv(table: Table, columns: Sequence[str], added: Added, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.writelines(f"{line}\n" for line in csv_lines(table, columns, added))


def _write_jsonl(table: Table, columns: Sequence[str], added: Added, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        for row, new in zip(_typed(table), added, strict=True):
            values = (each.value if isinstance(each, Formatted) else each for each in (*row, *new))
            members = zip((*table.names, *columns), values, strict=True)
            stream.write(
                dumped(JsonObject(pair for pair in members if pair[1] is not ABSENT)) + "\n"
            )


def _write_parquet(table: Table, columns: Sequence[str], added: Added, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def array(at: int) -> Any:
        values = [_plain(row[at]) for row in typed]
        try:
            pq.write_table(pa.table([made := pa.array(values)], ["x"]), pa.BufferOutputStream())
        except (pa.ArrowException, OverflowError):  # Parquet has no type for them all.
            pairs = zip(values, table.rows, strict=True)
            return pa.array(
                [None if value is None else row[at] for value, row in pairs], pa.string()
            )
        return made

    arrow = table.arrow
    if arrow is None:
        typed = _typed(table)
        arrow = pa.table(list(map(array, range(len(table.names)))), list(table.names))
    new = list(added)
    for at, name in enumerate(columns):
        values = [_plain(cells[at]) for cells in new]
        if any(isinstance(value, float) for value in values):
            values = [None if value == "" else value for value in values]
        arrow = arrow.append_column(name, pa.array(values, None if values else pa.string()))
    pq.write_table(arrow, path)


def _write_xlsx(table: Table, columns: Sequence[str], added: Added, path: Path) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(stored: Any, text: str) -> Any:
        value = _plain(stored)
        is_long = isinstance(stored, Number) and len(stored.lstrip("-")) > XLSX_DIGITS
        if isinstance(value, str | list | dict | bytes) or (is_long and isinstance(value, int)):
            made = WriteOnlyCell(sheet, NOT_XML.sub(lambda m: f"_x{ord(m[0]):04X}_", text) or None)
            # Or else a text that starts with = would be a formula.
            made.data_type = "s"
        else:
            made = WriteOnlyCell(sheet, value)
        if isinstance(stored, Formatted):
            made.number_format = stored.number_format
        return made

    outputs = list(added)
    sheet.append([cell(name, name) for name in (*table.names, *columns)])
    for values, shown, new in zip(_typed(table), table.rows, outputs, strict=True):
        sheet.append(list(map(cell, (*values, *new), (*shown, *new))))
    book.save(path)


def _typed(table: Table) -> Sequence[Sequence[Any]]:
    if table.arrow is not None:
        return json_values(table.arrow, "The table")
    return table.values or table.rows


def _plain(value: Any) -> Any:
    """As Python's own types."""
    if isinstance(value, Formatted):
        return value.value
    if isinstance(value, Number):
        return int(value) if value.lstrip("-").isdigit() else float(value)
    if isinstance(value, JsonObject):
        return {name: _plain(member) for name, member in value}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if value is ABSENT else value


WRITERS: dict[str, Callable[[Table, Sequence[str], Added, Path], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
