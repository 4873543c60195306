"""An xlsx workbook, as rows of the texts that its cells show.

openpyxl is slow to import and most files do not need it, so it is imported on use.
"""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from promptrig.data.tables import (
    HEADER_WITHIN_ROWS,
    Fields,
    Formatted,
    Table,
    check_is_header,
    has_columns,
    is_blank,
    missing_columns,
    numbered_columns,
    positions,
    whole_table,
)
from promptrig.data.text import (
    check_bytes,
)
from promptrig.errors import UserError

# Digits only, such as 000 for 007, or 0.00 for 1.50.
PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?")
ISO_FORMATS = {"yyyy-mm-dd": "%Y-%m-%d", "yyyy-mm-dd hh:mm:ss": "%Y-%m-%d %H:%M:%S"}


def read_xlsx(
    content: bytes, columns: Sequence[str], name: str, whole: bool, header: bool = True
) -> Table:
    """The rows of the one visible sheet that has the wanted columns."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()), name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About styles and extensions, never about values.
            return _read_sheet(content, columns, name, whole, header)
    except UserError:
        raise
    # Zip, XML and openpyxl share no base class for their failures.
    except Exception as error:
        raise UserError(
            f"{name} is truncated, corrupt, or a zip file that is not an xlsx workbook. "
            "Unpack it, or save it again as xlsx or CSV."
        ) from error


def _read_sheet(
    content: bytes, columns: Sequence[str], name: str, whole: bool, has_header: bool
) -> Table:
    book = _open_workbook(content, results=False)
    title, header_row, header = (
        _find_header(book, columns, name) if has_header else _only_sheet(book, name)
    )
    place = f"{name}, sheet {title}"
    wanted = positions(header, columns, f"{place}, row {header_row}")
    typed = _cells(_open_workbook(content, results=False)[title])
    results: Iterator[tuple[int, Any]] | None = None
    fields: list[Fields] = []
    rows, values, last = [], [], 0
    for number, cells in islice(typed, header_row, None):
        if not is_blank(_raw(cells)):
            last = len(fields) + 1
        elif not whole:
            continue
        if has_header and len(wanted) > 1 and _raw(cells) == header:
            raise UserError(f"{place}, row {number} repeats the header. Delete that row.")
        formulas = [at for at in wanted.values() if at < len(cells) and cells[at].data_type == "f"]
        if formulas or (whole and any(cell.data_type == "f" for cell in cells)):
            # openpyxl gives a formula or its stored result, never both.
            results = results or _cells(_open_workbook(content, results=True)[title])
            cells = next(row for at, row in results if at == number)
        for at in formulas:
            if cells[at].value is None and cells[at].data_type != "str":
                raise UserError(
                    f"{place}, row {number}: `{header[at]}` is a formula with no stored result. "
                    "Open and save the file in a spreadsheet, or format the cell as Text."
                )
        here = f"{place}, row {number}"
        fields.append(
            {
                c: _cell_text(cells[at], c, here) if at < len(cells) else ""
                for c, at in wanted.items()
            }
        )
        if whole:
            rows.append(list(map(_passed_on, cells)))
            values.append(
                [Formatted(each.value, each.number_format or "General") for each in cells]
            )
    if not whole:
        return Table(fields)
    # Blank rows at the end are padding.
    table = whole_table(fields[:last], header, rows[:last])
    width = len(table.names)
    padded = [row[:width] + [Formatted(None)] * (width - len(row)) for row in values[:last]]
    return table._replace(values=padded)


def _passed_on(cell: Any) -> str:
    """No model reads this cell, so its stored value will do where what it shows is unknown."""
    try:
        return _cell_text(cell, "", "")
    except UserError:
        return str(cell.value).removesuffix(" 00:00:00")


def _open_workbook(content: bytes, *, results: bool) -> Any:
    import openpyxl

    return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=results)


def _cells(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # Some programs declare a wrong size.
    return enumerate(sheet.iter_rows(), 1)


def _raw(cells: Sequence[Any]) -> list[str]:
    return ["" if cell.value is None else str(cell.value) for cell in cells]


def _only_sheet(book: Any, name: str) -> tuple[str, int, list[str]]:
    """Without a header, nothing would tell which of several sheets is meant."""
    widths = {
        sheet.title: max(
            (len(cells) for _, cells in islice(_cells(sheet), HEADER_WITHIN_ROWS)), default=0
        )
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    if len(titles := [title for title, width in widths.items() if width]) != 1:
        raise UserError(
            f"{name} has {len(titles)} sheets with data. Without a header, it needs one."
        )
    return titles[0], 0, numbered_columns(widths[titles[0]])


def _find_header(book: Any, columns: Sequence[str], name: str) -> tuple[str, int, list[str]]:
    found, seen = [], []
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        above: list[list[str]] = []
        for number, cells in islice(_cells(sheet), HEADER_WITHIN_ROWS):
            names = _raw(cells)
            if has_columns(names, columns):
                check_is_header(names, above, columns, f"{name}, sheet {sheet.title}")
                found.append((sheet.title, number, names))
                break
            above.append(names)
            seen.append((f"{name}, sheet {sheet.title}, row {number}", names))
    if not found:
        raise missing_columns(seen or [(name, [])], columns)
    if len(found) > 1:
        titles = ", ".join(title for title, _, _ in found)
        raise UserError(f"{name} has these columns on several sheets: {titles}. Keep or show one.")
    return found[0]


def _cell_text(cell: Any, column: str, place: str) -> str:
    """What the cell shows. A spreadsheet stores a typed 50% or 1/2 as a number and a format."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_\n", "\n").replace("_x000D_", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    number_format = cell.number_format.replace("\\", "").lower()
    if isinstance(value, datetime.date) and number_format in ISO_FORMATS:
        return value.strftime(ISO_FORMATS[number_format])
    if isinstance(value, int | float):
        if number_format in ("general", "@"):
            return str(value) if isinstance(value, int) else f"{value:.15g}"
        if digits := PLAIN_FORMAT.fullmatch(number_format):
            return f"{value:0{len(number_format) + (value < 0)}.{len(digits[2] or '')}f}"
    raise UserError(
        f"{place}: `{column}` is stored as {value} with the format {cell.number_format}, so what "
        "was typed is lost. Save the sheet as CSV, which holds what the cells show."
    )
