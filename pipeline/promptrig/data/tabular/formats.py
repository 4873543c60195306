"""Telling a table's format by its first bytes and its name."""

import re
from collections.abc import Sequence
from pathlib import Path

from promptrig.data.tabular import delimited, json_rows
from promptrig.data.tabular.header import Fields
from promptrig.data.tabular.text import decode, read_bytes
from promptrig.errors import UserError

PARQUET_MARK = b"PAR1\x15"
ZIP_MARK = b"PK\x03\x04"
UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"%PDF-": "a PDF file",
    b"\xfd7zXZ": "packed with xz",
    b"BZh91AY": "packed with bzip2",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"version https://git-lfs": "a Git LFS pointer in place of the data",
}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


def read_columns(path: Path, columns: Sequence[str]) -> list[Fields]:
    """The rows of a table, each a dict of texts under the names in `columns`.

    Wholly empty rows are skipped, and a missing value is "".
    """
    name, content = str(path), read_bytes(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    for mark, kind in UNREADABLE.items():
        if content.startswith(mark):
            raise UserError(f"{name} is {kind}. Use CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    # These two libraries take a while to import, and most files need neither.
    if content.startswith(PARQUET_MARK) or suffix == ".parquet":
        from promptrig.data.tabular.arrow import read_parquet

        return read_parquet(content, columns, name)
    if content.startswith(ZIP_MARK):
        from promptrig.data.tabular.workbook import read

        return read(content, columns, name)
    text = decode(content, name)
    del content
    if not text or text.isspace():
        raise UserError(f"{name} is empty.")
    if suffix in JSON_SUFFIXES or JSON_START.match(text):
        return json_rows.read(text, columns, name)
    return delimited.read(text, columns, name, "," if suffix == ".csv" else "\t")
