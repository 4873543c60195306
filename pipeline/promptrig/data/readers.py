"""Strict readers for the data sets' own formats. A fault is one UserError that names its place."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from promptrig.errors import UserError

MEND = "Mend the file, or copy it again."


@dataclass(frozen=True)
class Record:
    """One row as read, with the place to name if a field is wrong."""

    place: str
    fields: dict[str, Any]

    def text(self, column: str) -> str:
        """The field without outer white space. A whole number counts as text, null as empty."""
        return self._as_text(column, self._field(column))

    def texts(self, column: str) -> list[str]:
        values = self._field(column)
        if not isinstance(values, list):
            raise UserError(f"{self.place}: `{column}` must be a list of texts. {MEND}")
        return [self._as_text(column, value) for value in values]

    def _field(self, column: str) -> Any:
        if column not in self.fields:
            found = ", ".join(self.fields) or "none"
            raise UserError(f"{self.place} has no column `{column}`. Its columns: {found}.")
        return self.fields[column]

    def _as_text(self, column: str, value: Any) -> str:
        if value is None:
            return ""
        if type(value) not in (str, int):
            raise UserError(f"{self.place}: `{column}` must be text, not {value!r:.40}. {MEND}")
        text = str(value).strip()
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise UserError(f"{self.place}: `{column}` holds half a character. {MEND}") from error
        return text


def json_array(path: Path) -> Iterator[Record]:
    with _opened(path) as stream:
        content = stream.read()
    items = _parsed(_decoded(content, str(path)), str(path))
    if not isinstance(items, list):
        raise UserError(f"{path} must hold one JSON array of objects. {MEND}")
    for number, item in enumerate(items, 1):
        yield _record(item, f"{path}, item {number}")


def json_lines(path: Path) -> Iterator[Record]:
    for place, line in _lines(path):
        yield _record(_parsed(line, place), place)


def tsv(path: Path, columns: Sequence[str] = (), *, ends_in_text: bool = False) -> Iterator[Record]:
    """Rows under `columns`, or else under the file's header. Quotes are text, as in GLUE.

    If the last column is free text, only a missing line end shows that the file was cut in it.
    """
    for place, line in _lines(path):
        values = line.rstrip("\r\n").split("\t")
        if not columns:
            columns = values
            continue
        if len(values) != len(columns):
            raise UserError(
                f"{place} has {len(values)} tab-separated fields, not {len(columns)}: the row is "
                f"cut, broken across lines, or has a stray tab. {MEND}"
            )
        if ends_in_text and not line.endswith("\n"):
            raise UserError(f"{place} has no line end, so the file seems cut short. {MEND}")
        yield Record(place, dict(zip(columns, values, strict=True)))


def hub_rows(name: str, rows: Iterable[dict[str, Any]]) -> Iterator[Record]:
    for number, row in enumerate(rows, 1):
        yield Record(f"{name}, row {number}", row)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is cut short, corrupt or not gzip. Copy it again.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line's place and text. Bytes are split, so that only a line feed ends a line."""
    place = None
    with _opened(path) as stream:
        for number, line in enumerate(stream, 1):
            if line.strip(b" \r\n"):
                place = f"{path}, line {number}"
                yield place, _decoded(line, place)
    if place is None:
        raise UserError(f"{path} is empty. Copy it again.")


def _decoded(content: bytes, place: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{place} is not UTF-8 (at byte {error.start}). {MEND}") from error


def _parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{place} is cut short or not valid JSON ({error}). {MEND}") from error


def _record(item: Any, place: str) -> Record:
    if not isinstance(item, dict):
        raise UserError(f"{place} must be a JSON object. {MEND}")
    return Record(place, item)
