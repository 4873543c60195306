"""Excel workbooks: the one visible sheet that has the wanted columns."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import openpyxl

from promptrig.data.tabular import limits
from promptrig.data.tabular.header import Fields, has_columns, is_blank, missing_columns, positions
from promptrig.errors import UserError

# Digits only, such as 000 for 007, or 0.00 for 1.50.
PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?")
ISO_FORMATS = {"yyyy-mm-dd": "%Y-%m-%d", "yyyy-mm-dd hh:mm:ss": "%Y-%m-%d %H:%M:%S"}


def read(content: bytes, columns: Sequence[str], name: str) -> list[Fields]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            limits.check_bytes(sum(member.file_size for member in archive.infolist()), name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About styles and extensions, never about values.
            return list(_rows(content, columns, name))
    except UserError:
        raise
    # Zip, XML and openpyxl share no base class for their failures.
    except Exception as error:
        raise UserError(
            f"{name} is cut short, corrupt, or a zip file that is no xlsx workbook. "
            "Unpack it, or save it again as xlsx or CSV."
        ) from error


def _rows(content: bytes, columns: Sequence[str], name: str) -> Iterator[Fields]:
    title, header_row, header = _find_header(_open(content, results=False), columns, name)
    place = f"{name}, sheet {title}"
    wanted = positions(header, columns, f"{place}, row {header_row}")
    typed = _cells(_open(content, results=False)[title])
    results: Iterator[tuple[int, Any]] | None = None
    for number, cells in islice(typed, header_row, None):
        if is_blank(_raw(cells)):
            continue
        if len(wanted) > 1 and _raw(cells) == header:
            raise UserError(f"{place}, row {number} repeats the header. Delete that row.")
        formulas = [at for at in wanted.values() if at < len(cells) and cells[at].data_type == "f"]
        if formulas:
            # openpyxl gives a formula or its stored result, never both.
            results = results or _cells(_open(content, results=True)[title])
            cells = next(row for at, row in results if at == number)
        for at in formulas:
            if cells[at].value is None and cells[at].data_type != "str":
                raise UserError(
                    f"{place}, row {number}: `{header[at]}` is a formula with no stored result. "
                    "Open and save the file in a spreadsheet, or format the cell as Text."
                )
        yield {
            column: _text(cells[at], column, f"{place}, row {number}") if at < len(cells) else ""
            for column, at in wanted.items()
        }


def _open(content: bytes, *, results: bool) -> Any:
    return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=results)


def _cells(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # Some programs declare a wrong size.
    return enumerate(sheet.iter_rows(), 1)


def _raw(cells: Sequence[Any]) -> list[str]:
    return ["" if cell.value is None else str(cell.value) for cell in cells]


def _find_header(book: Any, columns: Sequence[str], name: str) -> tuple[str, int, list[str]]:
    found, seen = [], []
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        for number, cells in islice(_cells(sheet), limits.HEADER_WITHIN_ROWS):
            names = _raw(cells)
            if has_columns(names, columns):
                found.append((sheet.title, number, names))
                break
            seen.append((f"{name}, sheet {sheet.title}, row {number}", names))
    if not found:
        raise missing_columns(seen or [(name, [])], columns)
    if len(found) > 1:
        titles = ", ".join(title for title, _, _ in found)
        raise UserError(f"{name} has these columns on several sheets: {titles}. Keep or show one.")
    return found[0]


def _text(cell: Any, column: str, place: str) -> str:
    """What the cell shows. A spreadsheet stores a typed 50% or 1/2 as a number and a format."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_\n", "\n").replace("_x000D_", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    shape = cell.number_format.replace("\\", "").lower()
    if isinstance(value, datetime.date) and shape in ISO_FORMATS:
        return value.strftime(ISO_FORMATS[shape])
    if isinstance(value, int | float):
        if shape in ("general", "@"):
            return str(value) if isinstance(value, int) else f"{value:.15g}"
        if digits := PLAIN_FORMAT.fullmatch(shape):
            return f"{value:0{len(shape) + (value < 0)}.{len(digits[2] or '')}f}"
    raise UserError(
        f"{place}: `{column}` is stored as {value} with the format {cell.number_format}, so what "
        "was typed is lost. Save the sheet as CSV, which holds what the cells show."
    )
