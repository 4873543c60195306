"""A user's table in any format, as rows of texts: CSV, TSV, JSON, JSON Lines, Parquet and xlsx.

pyarrow and openpyxl are slow to import and most files need neither, so they are imported on use.
"""

import datetime
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from promptrig.data import tables
from promptrig.data.tables import (
    HEADER_WITHIN_ROWS,
    Fields,
    check_rows,
    has_columns,
    is_blank,
    missing_columns,
    position,
    positions,
    read_delimited,
)
from promptrig.data.text import check_bytes, check_encoding, decode, read_bytes
from promptrig.errors import UserError

PARQUET_MAGIC = b"PAR1\x15"
ZIP_MAGIC = b"PK\x03\x04"
UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"%PDF-": "a PDF file",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"version https://git-lfs": "a Git LFS pointer in place of the data",
}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


def read_columns(path: Path, columns: Sequence[str], encoding: str | None = None) -> list[Fields]:
    """The rows of a table, each a dict of texts under the names in `columns`.

    The file's first bytes and its name give the format. Empty rows are skipped, and a missing
    value is "". `encoding` applies to the text formats.
    """
    check_encoding(encoding)
    name, content, suffix = str(path), read_bytes(path), format_suffix(path)
    for magic, kind in UNREADABLE.items():
        if content.startswith(magic):
            raise UserError(f"{name} is {kind}. Use CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    if content.startswith(PARQUET_MAGIC) or suffix == ".parquet":
        return _read_parquet(content, columns, name)
    if content.startswith(ZIP_MAGIC):
        return _read_xlsx(content, columns, name)
    text = decode(content, name, encoding)
    del content
    if not text or text.isspace():
        raise UserError(f"{name} is empty.")
    if suffix in JSON_SUFFIXES or JSON_START.match(text):
        return _read_json(text, columns, name)
    return read_delimited(text, columns, name, "," if suffix == ".csv" else "\t")


def format_suffix(path: Path) -> str:
    """The suffix in lower case, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


# JSON and JSON Lines

NOT_SPACE = re.compile(r"[^\s\ufeff]")
SURROGATE = re.compile("[\ud800-\udfff]")


class JsonObject(tuple[tuple[str, Any], ...]):
    """An object's members in order. A dict would hide a repeated key."""

    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self)


# Numbers stay text, so that they keep their spelling.
DECODER = json.JSONDecoder(
    object_pairs_hook=JsonObject,
    parse_int=str,
    parse_float=str,
    # Python writes NaN for a table's missing value.
    parse_constant=lambda word: None if word == "NaN" else word,
)


def _read_json(text: str, columns: Sequence[str], name: str) -> list[Fields]:
    @lru_cache(maxsize=1000)
    def find(names: tuple[str, ...], column: str) -> int | None:
        return position(names, column, place)

    _check_json_size(text, name)
    rows: list[Fields] = []
    seen: dict[str, None] = {}
    for place, item in _json_items(text, columns, name):
        if not isinstance(item, JsonObject):
            raise UserError(f"{place} must be a JSON object with the key `{columns[0]}`.")
        if not item:
            continue
        names = item.names()
        seen.update(dict.fromkeys(names))
        # Writers often leave out a key whose value is missing.
        values = {c: None if (at := find(names, c)) is None else item[at][1] for c in columns}
        rows.append({column: _json_text(value, column, place) for column, value in values.items()})
        check_rows(len(rows), name)
    if rows and not has_columns(seen, columns):
        positions(list(seen), [c for c in columns if not has_columns(seen, [c])], name)
    return rows


def _check_json_size(text: str, name: str) -> None:
    """Refuse too many rows early, since counting them is much faster than storing them."""
    if text.count("{") <= tables.MAX_ROWS:
        return
    if text.startswith("{"):
        check_rows(text.count("}\n{") + 1, name)
    elif text.startswith("["):
        with suppress(ValueError, RecursionError):  # The full read reports the error.
            check_rows(sum(map(bool, json.loads(text, object_pairs_hook=len))), name)


def _json_items(text: str, columns: Sequence[str], name: str) -> Iterator[tuple[str, Any]]:
    for line, value, is_alone in _json_values(text, name):
        if is_alone and isinstance(value, JsonObject):
            value = _unwrap(value, columns, name)
        if isinstance(value, list):
            start = name if is_alone else f"{name}, line {line}"
            yield from ((f"{start}, item {at}", item) for at, item in enumerate(value, 1))
        else:
            yield f"{name}, line {line}", value


def _json_values(text: str, name: str) -> Iterator[tuple[int, Any, bool]]:
    """Each top-level value with its line, and whether it is the only one."""
    line, counted = 1, 0
    start = first = NOT_SPACE.search(text)
    while start:
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, end = DECODER.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            within = f", in the value that starts on line {line}" if line != error.lineno else ""
            raise UserError(
                f"{name}, line {error.lineno}, column {error.colno} is truncated or not valid "
                f"JSON{within}: {error.msg.removesuffix(' at').removesuffix(' starting')}."
            ) from error
        except RecursionError as error:
            raise UserError(f"{name}, line {line} is nested too deeply to read.") from error
        following = NOT_SPACE.search(text, end)
        yield line, value, start is first and not following
        start = following


def _unwrap(whole: JsonObject, columns: Sequence[str], name: str) -> Any:
    """The rows of a file that is one object: a row, a table by columns, or a list in a wrapper."""
    if has_columns(whole.names(), columns):
        table = {c: whole[at][1] for c, at in positions(whole.names(), columns, name).items()}
        if all(isinstance(cells, list | JsonObject) for cells in table.values()):
            return _columns_to_rows(table, name)
        return whole
    lists = {
        key: value
        for key, value in whole
        if isinstance(value, list) and value and isinstance(value[0], JsonObject)
    }
    fitting = [key for key, rows in lists.items() if has_columns(rows[0].names(), columns)]
    if len(fitting) > 1:
        raise UserError(
            f"{name} has rows under several keys: {', '.join(fitting)}. Give each its own file."
        )
    return lists[(fitting or list(lists))[0]] if lists else whole


def _columns_to_rows(table: dict[str, Any], name: str) -> list[JsonObject]:
    """Each column is a list or, as pandas writes it, an object keyed by row."""
    keys = {c.names() if isinstance(c, JsonObject) else len(c) for c in table.values()}
    if len(keys) > 1:
        raise UserError(f"{name}: the columns {', '.join(table)} do not hold the same rows.")
    cells = [[v for _, v in c] if isinstance(c, JsonObject) else c for c in table.values()]
    return [JsonObject(zip(table, row, strict=True)) for row in zip(*cells, strict=True)]


def _json_text(value: Any, column: str, place: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, str):
        kind = "a list" if isinstance(value, list) else "an object"
        raise UserError(f"{place}: `{column}` holds {kind}. Join it into one text.")
    if SURROGATE.search(value):
        raise UserError(f"{place}: `{column}` holds a lone surrogate (a \\uD8.. escape).")
    return value


# Parquet, and the Arrow tables of the hub's data sets

PARQUET_BATCH_ROWS = 1000


def _read_parquet(content: bytes, columns: Sequence[str], name: str) -> list[Fields]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        check_rows(file.metadata.num_rows, name)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_bytes(sum(group.total_byte_size for group in groups), name)
        names = file.schema_arrow.names
        wanted = {names[at] for at in positions(names, columns, name).values()}
        table = _read_batches(file, sorted(wanted), name)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{name} is a truncated or corrupt Parquet file. Copy it again.") from error
    return arrow_rows(table, columns, name)


def _read_batches(file: Any, columns: list[str], name: str) -> Any:
    """Check the size while reading, since dictionary encoding makes the stated size too small."""
    import pyarrow as pa

    batches, size = [], 0
    for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=columns):
        size += batch.nbytes
        check_bytes(size, name)
        batches.append(batch)
    return pa.Table.from_batches(batches) if batches else file.read(columns)


def arrow_rows(table: Any, columns: Sequence[str], name: str) -> list[Fields]:
    """The rows of a `pyarrow.Table`, with numbers as text."""
    check_rows(table.num_rows, name)
    wanted = positions(table.column_names, columns, name)
    check_bytes(sum(table.column(at).nbytes for at in set(wanted.values())), name)
    texts = [_arrow_texts(table.column(at), column, name) for column, at in wanted.items()]
    return [dict(zip(wanted, row, strict=True)) for row in zip(*texts, strict=True)]


def _arrow_texts(values: Any, column: str, name: str) -> list[str]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    try:
        return [text or "" for text in values.cast(pa.large_string()).to_pylist()]
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise UserError(
            f"{name}: `{column}` holds {values.type}, which is not UTF-8 text or a number. "
            "Make it one text for each row."
        ) from error


# xlsx

# Digits only, such as 000 for 007, or 0.00 for 1.50.
PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?")
ISO_FORMATS = {"yyyy-mm-dd": "%Y-%m-%d", "yyyy-mm-dd hh:mm:ss": "%Y-%m-%d %H:%M:%S"}


def _read_xlsx(content: bytes, columns: Sequence[str], name: str) -> list[Fields]:
    """The rows of the one visible sheet that has the wanted columns."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()), name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About styles and extensions, never about values.
            return list(_sheet_rows(content, columns, name))
    except UserError:
        raise
    # Zip, XML and openpyxl share no base class for their failures.
    except Exception as error:
        raise UserError(
            f"{name} is truncated, corrupt, or a zip file that is not an xlsx workbook. "
            "Unpack it, or save it again as xlsx or CSV."
        ) from error


def _sheet_rows(content: bytes, columns: Sequence[str], name: str) -> Iterator[Fields]:
    title, header_row, header = _find_header(_open_workbook(content, results=False), columns, name)
    place = f"{name}, sheet {title}"
    wanted = positions(header, columns, f"{place}, row {header_row}")
    typed = _cells(_open_workbook(content, results=False)[title])
    results: Iterator[tuple[int, Any]] | None = None
    for number, cells in islice(typed, header_row, None):
        if is_blank(_raw(cells)):
            continue
        if len(wanted) > 1 and _raw(cells) == header:
            raise UserError(f"{place}, row {number} repeats the header. Delete that row.")
        formulas = [at for at in wanted.values() if at < len(cells) and cells[at].data_type == "f"]
        if formulas:
            # openpyxl gives a formula or its stored result, never both.
            results = results or _cells(_open_workbook(content, results=True)[title])
            cells = next(row for at, row in results if at == number)
        for at in formulas:
            if cells[at].value is None and cells[at].data_type != "str":
                raise UserError(
                    f"{place}, row {number}: `{header[at]}` is a formula with no stored result. "
                    "Open and save the file in a spreadsheet, or format the cell as Text."
                )
        yield {
            column: _cell_text(cells[at], column, f"{place}, row {number}")
            if at < len(cells)
            else ""
            for column, at in wanted.items()
        }


def _open_workbook(content: bytes, *, results: bool) -> Any:
    import openpyxl

    return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=results)


def _cells(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # Some programs declare a wrong size.
    return enumerate(sheet.iter_rows(), 1)


def _raw(cells: Sequence[Any]) -> list[str]:
    return ["" if cell.value is None else str(cell.value) for cell in cells]


def _find_header(book: Any, columns: Sequence[str], name: str) -> tuple[str, int, list[str]]:
    found, seen = [], []
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        for number, cells in islice(_cells(sheet), HEADER_WITHIN_ROWS):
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
