"""A user's table in any format, as rows of texts: CSV, TSV, JSON, JSON Lines, Parquet and xlsx."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from promptrig.data.arrow_tables import read_parquet
from promptrig.data.csv_tables import read_delimited, starts_like_a_table
from promptrig.data.json_tables import read_json
from promptrig.data.tables import (
    Fields,
    MissingColumns,
    Table,
)
from promptrig.data.text import (
    check_encoding,
    decode,
    decompress,
    read_bytes,
    split_lines,
)
from promptrig.data.xlsx_tables import read_xlsx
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
        # Its name says CSV, TSV or JSON, or it starts as one of those does.
        self.looks_like_table = looks_like_table


def read_columns(
    path: Path,
    columns: Sequence[str],
    encoding: str | None = None,
    optional: Sequence[str] = (),
    header: bool = True,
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
    return with_optional(
        lambda wanted: _read(content, name, wanted, False, header).fields, columns, optional
    )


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


def decode_table(
    content: bytes,
    name: str,
    columns: Sequence[str],
    encoding: str | None = None,
    header: bool = True,
) -> Table:
    """What `read_columns` gives, and beside it all of the file's columns as text.

    It raises NotATable for a text file without `columns`, and a plain UserError for a bad table.
    """
    check_encoding(encoding)
    return _read(_decoded(decompress(content, name), name, encoding), name, columns, True, header)


def _decoded(content: bytes, name: str, encoding: str | None) -> str | bytes:
    """The text of a file. Parquet and xlsx stay bytes."""
    if not content and format_suffix(Path(name)) in (".xlsx", ".parquet"):
        raise UserError(f"{name} is empty.")
    for magic, kind in UNREADABLE.items():
        if content.startswith(magic):
            raise UserError(f"{name} is {kind}. Use CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    if content.startswith((PARQUET_MAGIC, ZIP_MAGIC)) or format_suffix(Path(name)) == ".parquet":
        return content
    return decode(content, name, encoding)


def _read(
    content: str | bytes, name: str, columns: Sequence[str], whole: bool, header: bool = True
) -> Table:
    suffix = format_suffix(Path(name))
    if isinstance(content, bytes):
        if content.startswith(ZIP_MAGIC) and suffix != ".parquet":
            return read_xlsx(content, columns, name, whole, header)
        return read_parquet(content, columns, name, whole)
    is_json = suffix in JSON_SUFFIXES or bool(JSON_START.match(content))
    try:
        if not content or content.isspace():
            raise MissingColumns(f"{name} is empty.")
        if is_json:
            return read_json(content, columns, name, whole, suffix in JSON_LINES_SUFFIXES)
        separator = "," if suffix == ".csv" else "\t"
        # In a file of plain lines, one that spells a column's name would hide those above it.
        titles = not whole or suffix in TABLE_SUFFIXES
        options = {"whole": whole, "titles": titles, "header": header}
        return read_delimited(content, columns, name, separator, **options)
    except MissingColumns as error:
        if not whole:
            raise
        lines = split_lines(content)
        looks_like_table = is_json or suffix in TABLE_SUFFIXES or starts_like_a_table(lines)
        raise NotATable(str(error), lines, looks_like_table) from None


def format_suffix(path: Path) -> str:
    """The suffix in lower case, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
