"""What the built-in data sets share: reading their official files, shuffling, and writing splits.

A data set yields (split, row) pairs. `shuffled` stores them, and `write_splits` samples and writes
them. Files are streamed and rows wait on disk, so that XSum's articles are never all in memory.
"""

import gzip
import json
import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from promptrig.data.csv_tables import csv_rows
from promptrig.data.origins import data_folder, require_file
from promptrig.data.prepared import SPLITS, ReadLog, Row, write_sampled
from promptrig.data.splitting import share_of, shuffle_key
from promptrig.errors import UserError
from promptrig.files import file_hash, staged_folder
from promptrig.specs import DataSpec

ORIGIN_NAMES = {"download": "official download", "folder": "data_dir", "sample": "bundled sample"}
ADVICE = "Fix the file, or copy it again."


# Reading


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
            raise UserError(f"{self.place}: `{column}` must be a list of texts. {ADVICE}")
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
            raise UserError(f"{self.place}: `{column}` must be text, not {value!r:.40}. {ADVICE}")
        text = str(value).strip()
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise UserError(f"{self.place}: `{column}` holds a lone surrogate. {ADVICE}") from error
        return text


def input_file(spec: DataSpec, name: str, log: ReadLog) -> Path:
    """The local file `name`. Its hash is added to the log."""
    folder = data_folder(spec.origin, spec.data_dir)
    path = require_file(folder, name)
    try:
        log.inputs[path.relative_to(folder).as_posix()] = f"sha256:{file_hash(path)}"
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    return path


def json_array(path: Path) -> Iterator[Record]:
    with _opened(path) as stream:
        content = stream.read()
    items = _parsed(_decoded(content, str(path)), str(path))
    if not isinstance(items, list):
        raise UserError(f"{path} must hold one JSON array of objects. {ADVICE}")
    for number, item in enumerate(items, 1):
        yield _record(item, f"{path}, item {number}")


def json_lines(path: Path) -> Iterator[Record]:
    for number, line in enumerate(_lines(path), 1):
        if line.strip(" \r\n"):
            place = f"{path}, line {number}"
            yield _record(_parsed(line, place), place)


def tsv(path: Path, columns: Sequence[str] = (), *, ends_in_text: bool = False) -> Iterator[Record]:
    """Rows under `columns`, or else under the file's header. Quotes are text, as in GLUE.

    If the last column is free text, only a missing line end shows that the file is truncated.
    """
    lines = _lines(path, needs_line_end=ends_in_text)
    for number, values in csv_rows(lines, str(path), "\t", quoted=False):
        place = f"{path}, line {number}"
        if not columns:
            columns = values
        elif len(values) == len(columns):
            yield Record(place, dict(zip(columns, values, strict=True)))
        else:
            raise UserError(
                f"{place} has {len(values)} tab-separated fields, not {len(columns)}: the row is "
                f"truncated, broken across lines, or has a stray tab. {ADVICE}"
            )


def hub_rows(name: str, rows: Iterable[dict[str, Any]]) -> Iterator[Record]:
    for number, row in enumerate(rows, 1):
        yield Record(f"{name}, row {number}", row)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is truncated, corrupt or not gzip. Copy it again.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _lines(path: Path, needs_line_end: bool = False) -> Iterator[str]:
    """Each line with its line end. The bytes are split, so that only a line feed ends a line."""
    is_empty = True
    with _opened(path) as stream:
        for number, line in enumerate(stream, 1):
            place = f"{path}, line {number}"
            if line.strip(b" \r\n"):
                is_empty = False
                if needs_line_end and not line.endswith(b"\n"):
                    raise UserError(
                        f"{place} has no line end, so the file seems truncated. {ADVICE}"
                    )
            yield _decoded(line, place)
    if is_empty:
        raise UserError(f"{path} is empty. Copy it again.")


def _decoded(content: bytes, place: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{place} is not UTF-8 (at byte {error.start}). {ADVICE}") from error


def _parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{place} is truncated or not valid JSON ({error}). {ADVICE}") from error


def _record(item: Any, place: str) -> Record:
    if not isinstance(item, dict):
        raise UserError(f"{place} must be a JSON object. {ADVICE}")
    return Record(place, item)


# Shuffling and writing


@dataclass(frozen=True)
class ShuffledRows:
    """Rows in a temporary file, with shuffled offsets for each part, such as a split."""

    file: IO[bytes]
    parts: Mapping[str, list[int]]

    def __len__(self) -> int:
        return sum(map(len, self.parts.values()))

    def part(self, name: str) -> list[int]:
        return self.parts.get(name, [])

    def read(self, offsets: Iterable[int]) -> Iterator[Row]:
        for offset in offsets:
            self.file.seek(offset)
            yield pickle.load(self.file)


@contextmanager
def shuffled(rows: Iterable[tuple[str, Row]], seed: int, log: ReadLog) -> Iterator[ShuffledRows]:
    """Store (part, row) pairs on disk and shuffle each part. A repeated id is dropped."""
    keys: dict[str, list[tuple[bytes, int]]] = defaultdict(list)
    seen: set[str] = set()
    with TemporaryFile(prefix="promptrig-") as file:
        for part, row in rows:
            if row["id"] in seen:
                log.dropped["repeated id"] += 1
                continue
            seen.add(row["id"])
            keys[part].append((shuffle_key(seed, row["id"]), file.tell()))
            pickle.dump(row, file)
        yield ShuffledRows(file, {part: [at for _, at in sorted(keys[part])] for part in keys})


def describe(title: str, spec: DataSpec) -> str:
    return f"{title} ({ORIGIN_NAMES[spec.origin]})"


def note_size(log: ReadLog, spec: DataSpec, title: str, official_rows: int) -> None:
    """Note a copy that is not of the official size, since its scores are then not comparable."""
    if spec.origin != "sample" and log.read != official_rows:
        log.notes.append(
            f"This copy of {title} has {log.read:,} rows; the whole has {official_rows:,}."
        )


def write_splits(
    out: Path,
    rows: ShuffledRows,
    spec: DataSpec,
    log: ReadLog,
    splits: Mapping[str, list[int]] | None = None,
) -> None:
    """Write the first rows of each split, up to the sizes in `spec`.

    `splits` has the offsets of each split's rows. By default they are the parts of the same names.
    """
    splits = splits or {split: rows.part(split) for split in SPLITS}
    validation = splits["validation"]
    validation = validation[: share_of(len(validation), spec.validation_share)]
    kept = {
        "train": splits["train"][: spec.train_rows],
        "validation": validation[: spec.validation_rows],
        "test": splits["test"][: spec.test_rows],
    }
    if empty := [split for split in SPLITS if not kept[split]]:
        dropped = ", ".join(f"{count:,} ({reason})" for reason, count in log.dropped.items())
        raise UserError(
            f"{log.description} has no {' or '.join(empty)} rows. Read from "
            f"{', '.join(log.inputs)}: {log.read:,}. Dropped: {dropped or 'none'}. "
            "Check the files and the sizes asked for."
        )
    not_sampled = sum(len(splits[split]) - len(kept[split]) for split in SPLITS)
    with staged_folder(out) as draft:
        write_sampled(draft, {split: rows.read(kept[split]) for split in SPLITS}, log, not_sampled)
