"""A user's table in any format, as rows of texts: CSV, TSV, JSON, JSON Lines, Parquet and xlsx.

pyarrow and openpyxl are slow to import and most files need neither, so they are imported on use.
"""

import datetime
import io
import json
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice
from pathlib import Path
from typing import Any

from promptrig.data import tables
from promptrig.data.fields import (
    ABSENT,
    INDEX,
    Joined,
    JsonObject,
    Number,
    as_cell,
    as_text,
    check_chat,
    field_names,
    find,
    locate,
    parts,
)
from promptrig.data.orientations import rows_of
from promptrig.data.tables import (
    HEADER_WITHIN_ROWS,
    Fields,
    MissingColumns,
    Table,
    check_rows,
    has_columns,
    is_blank,
    missing_columns,
    positions,
    read_delimited,
    whole_table,
)
from promptrig.data.text import (
    check_bytes,
    check_encoding,
    decode,
    decompress,
    read_bytes,
    split_lines,
)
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
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *JSON_LINES_SUFFIXES)
TABLE_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES)
JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


class NotATable(UserError):
    """A text file that is no table with the wanted columns. It may be one text on each line."""

    def __init__(self, message: str, lines: list[str], looks_like_table: bool) -> None:
        super().__init__(message)
        self.lines = lines
        # Its name says CSV, TSV or JSON, or it starts as JSON does.
        self.looks_like_table = looks_like_table


def read_columns(
    path: Path, columns: Sequence[str], encoding: str | None = None, optional: Sequence[str] = ()
) -> list[Fields]:
    """The rows of a table, each a dict of texts under the names in `columns`.

    The file's first bytes and its name give the format. Empty rows are skipped, and a missing
    value is "". `encoding` applies to the text formats. `fields.parts` splits a list's text again.
    """
    check_encoding(encoding)
    name = str(path)
    content = _decoded(read_bytes(path), name, encoding)
    if isinstance(content, str):
        # JSON is read to its end before a key counts as missing, and this look is far quicker.
        optional = [each for each in optional if _may_hold(content, each)]
    return with_optional(lambda all_: _read(content, name, all_, False).fields, columns, optional)


def with_optional(
    read: Callable[[Sequence[str]], list[Fields]], columns: Sequence[str], optional: Sequence[str]
) -> list[Fields]:
    """The rows with `columns`, and with each `optional` one that is there and holds text."""
    for count in range(len(optional), 0, -1):
        for chosen in combinations(optional, count):
            with suppress(UserError):
                return read([*columns, *chosen])
    return read(columns)


def _may_hold(text: str, column: str) -> bool:
    name = column.partition(".")[0]
    # JSON may escape other letters.
    return not name.isascii() or bool(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", text))


def read_table(path: Path, columns: Sequence[str], encoding: str | None = None) -> Table:
    """What `read_columns` gives, and beside it all of the file's columns as text.

    It raises NotATable for a text file without `columns`, and a plain UserError for a bad table.
    """
    check_encoding(encoding)
    return _read(_decoded(read_bytes(path), str(path), encoding), str(path), columns, whole=True)


def decode_table(
    content: bytes, name: str, columns: Sequence[str], encoding: str | None = None
) -> Table:
    """Like `read_table`, for bytes that are already in memory. Messages call them `name`."""
    check_encoding(encoding)
    return _read(_decoded(decompress(content, name), name, encoding), name, columns, whole=True)


def _decoded(content: bytes, name: str, encoding: str | None) -> str | bytes:
    """The text of a file. Parquet and xlsx stay bytes."""
    for magic, kind in UNREADABLE.items():
        if content.startswith(magic):
            raise UserError(f"{name} is {kind}. Use CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    if content.startswith((PARQUET_MAGIC, ZIP_MAGIC)) or format_suffix(Path(name)) == ".parquet":
        return content
    return decode(content, name, encoding)


def _read(content: str | bytes, name: str, columns: Sequence[str], whole: bool) -> Table:
    suffix = format_suffix(Path(name))
    if isinstance(content, bytes):
        is_xlsx = content.startswith(ZIP_MAGIC) and suffix != ".parquet"
        return (_read_xlsx if is_xlsx else _read_parquet)(content, columns, name, whole)
    is_json = suffix in JSON_SUFFIXES or bool(JSON_START.match(content))
    try:
        if not content or content.isspace():
            raise MissingColumns(f"{name} is empty.")
        if is_json:
            return _read_json(content, columns, name, whole)
        separator = "," if suffix == ".csv" else "\t"
        # In a file of plain lines, one that spells a column's name would hide those above it.
        titles = not whole or suffix in TABLE_SUFFIXES
        return read_delimited(content, columns, name, separator, whole=whole, titles=titles)
    except MissingColumns as error:
        if not whole:
            raise
        looks_like_table = is_json or suffix in TABLE_SUFFIXES
        raise NotATable(str(error), split_lines(content), looks_like_table) from None


def format_suffix(path: Path) -> str:
    """The suffix in lower case, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


# Rows of nested values, from JSON or Arrow


def _read_objects(
    items: Iterable[tuple[str, Any]], columns: Sequence[str], name: str, whole: bool
) -> Table:
    """`items` are the rows, each with its place."""
    fields: list[Fields] = []
    cells: list[Fields] = []
    offered: dict[str, None] = {}
    unseen = list(columns)
    for place, item in items:
        if not isinstance(item, JsonObject):
            kind = UserError if fields else MissingColumns
            raise kind(f"{place} must be a JSON object with the key `{columns[0]}`.")
        if not item:
            continue
        # Writers often leave out a key whose value is missing.
        values = {column: find(item, column, place) for column in columns}
        if unseen:
            check_chat(item, columns, place)
            unseen = [column for column in unseen if values[column] is ABSENT]
            if len(fields) < HEADER_WITHIN_ROWS:
                offered.update(dict.fromkeys(field_names(item)))
        fields.append({column: as_text(value, column, place) for column, value in values.items()})
        check_rows(len(fields), name)
        if whole:
            cells.append({as_cell(key, key, place): as_cell(v, key, place) for key, v in item})
            if len(cells[-1]) < len(item):
                positions(item.names(), item.names(), place)  # It names the repeated key.
    if fields and unseen:
        names = [each for each in offered if not has_columns(unseen, [each])]
        raise missing_columns([(name, names)], unseen)
    names = list(dict.fromkeys(key for row in cells for key in row))
    return Table(fields, names, [[row.get(key, "") for key in names] for row in cells])


# JSON and JSON Lines

NOT_SPACE = re.compile(r"[^\s\ufeff]")
# Numbers stay text, so that they keep their spelling.
DECODER = json.JSONDecoder(
    object_pairs_hook=JsonObject,
    parse_int=Number,
    parse_float=Number,
    # Python writes NaN for a table's missing value.
    parse_constant=lambda word: None if word == "NaN" else Number(word),
)


def _read_json(text: str, columns: Sequence[str], name: str, whole: bool) -> Table:
    _check_json_size(text, name)
    return _read_objects(_json_items(text, columns, name), columns, name, whole)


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
        if is_alone:
            value = rows_of(value, columns, name, format_suffix(Path(name)) in JSON_LINES_SUFFIXES)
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


# Parquet, and the Arrow tables of the hub's data sets

PARQUET_BATCH_ROWS = 1000


def _read_parquet(content: bytes, columns: Sequence[str], name: str, whole: bool) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        check_rows(file.metadata.num_rows, name)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_bytes(sum(group.total_byte_size for group in groups), name)
        names = file.schema_arrow.names
        wanted = {names[at] for at, _ in _holders(names, columns, name).values()}
        table = _read_batches(file, None if whole else sorted(wanted), name)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{name} is a truncated or corrupt Parquet file. Copy it again.") from error
    fields = arrow_rows(table, columns, name)
    if not whole:
        return Table(fields)
    cells = [_arrow_cells(table.column(at), column, name) for at, column in enumerate(names)]
    return Table(fields, names, list(map(list, zip(*cells, strict=True))))


def _read_batches(file: Any, columns: list[str] | None, name: str) -> Any:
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
    import pyarrow as pa

    check_rows(table.num_rows, name)
    holders = _holders(table.column_names, columns, name)
    check_bytes(sum(table.column(at).nbytes for at in {at for at, _ in holders.values()}), name)
    texts = {
        column: _arrow_texts(table.column(at), column, name)
        for column, (at, path) in holders.items()
        if not path and not pa.types.is_nested(table.column(at).type)
    }
    if nested := [column for column in columns if column not in texts]:
        part = table.select(sorted({holders[column][0] for column in nested}))
        items = ((f"{name}, row {at}", row) for at, row in enumerate(_arrow_values(part, name), 1))
        rows = _read_objects(items, nested, name, whole=False).fields
        texts |= {column: [row[column] for row in rows] for column in nested}
    by_row = zip(*(texts[column] for column in holders), strict=True)
    return [dict(zip(holders, row, strict=True)) for row in by_row]


def hub_rows(dataset: Any, columns: Sequence[str], name: str) -> list[Fields]:
    """The rows of a `datasets.Dataset`. A model writes words, so class numbers become names."""
    from datasets import ClassLabel

    rows = arrow_rows(dataset.with_format("arrow")[:], columns, name)
    for column in set(columns):
        if isinstance(feature := _feature(dataset.features, column, name), ClassLabel):
            # The number -1 means no label.
            words = {str(number): word for number, word in enumerate(feature.names)}
            for row in rows:
                named = [words.get(number, "") for number in parts(row[column])]
                row[column] = as_text(
                    named if isinstance(row[column], Joined) else named[0], column, name
                )
    return rows


def _feature(feature: Any, path: str, name: str) -> Any:
    """The type of the values at `path`, or of their items if they are lists."""
    if isinstance(feature, dict):
        found = locate(tuple(feature), path, name)
        return _feature(list(feature.values())[found[0]], found[1], name) if found else None
    if hasattr(feature, "feature"):
        first, _, rest = path.partition(".")
        return _feature(feature.feature, rest if INDEX.fullmatch(first) else path, name)
    return feature


def _holders(names: Sequence[str], columns: Sequence[str], name: str) -> dict[str, tuple[int, str]]:
    """Where each column is among `names`, and its path inside that one."""
    found = {column: locate(tuple(names), column, name) for column in columns}
    if absent := [column for column, holder in found.items() if holder is None]:
        raise missing_columns([(name, names)], absent)
    return {column: holder for column, holder in found.items() if holder}


def _arrow_values(values: Any, name: str) -> Iterator[Any]:
    """A table's rows or a column's values, as JSON would give them."""
    for start in range(0, len(values), PARQUET_BATCH_ROWS):
        try:
            batch = values.slice(start, PARQUET_BATCH_ROWS).to_pylist(maps_as_pydicts="strict")
        except (KeyError, ValueError, OverflowError) as error:
            raise UserError(f"{name} holds a value that cannot be read: {error}.") from error
        yield from map(_as_json, batch)


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return JsonObject((str(key), _as_json(each)) for key, each in value.items())
    if isinstance(value, list):
        return list(map(_as_json, value))
    if value is None or isinstance(value, str | bytes | bool):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else Number(repr(value).removesuffix(".0"))
    return Number(value) if isinstance(value, int) else str(value)


def _arrow_cells(values: Any, column: str, name: str) -> list[str]:
    """A column that is only passed on may hold anything."""
    try:
        return _arrow_texts(values, column, name)
    except UserError:
        return [as_cell(value, column, name) for value in _arrow_values(values, name)]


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


def _read_xlsx(content: bytes, columns: Sequence[str], name: str, whole: bool) -> Table:
    """The rows of the one visible sheet that has the wanted columns."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()), name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About styles and extensions, never about values.
            return _read_sheet(content, columns, name, whole)
    except UserError:
        raise
    # Zip, XML and openpyxl share no base class for their failures.
    except Exception as error:
        raise UserError(
            f"{name} is truncated, corrupt, or a zip file that is not an xlsx workbook. "
            "Unpack it, or save it again as xlsx or CSV."
        ) from error


def _read_sheet(content: bytes, columns: Sequence[str], name: str, whole: bool) -> Table:
    title, header_row, header = _find_header(_open_workbook(content, results=False), columns, name)
    place = f"{name}, sheet {title}"
    wanted = positions(header, columns, f"{place}, row {header_row}")
    typed = _cells(_open_workbook(content, results=False)[title])
    results: Iterator[tuple[int, Any]] | None = None
    fields, rows = [], []
    for number, cells in islice(typed, header_row, None):
        if is_blank(_raw(cells)):
            continue
        if len(wanted) > 1 and _raw(cells) == header:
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
    return whole_table(fields, header, rows) if whole else Table(fields)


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
