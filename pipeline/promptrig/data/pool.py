"""All rows of a data set, held on disk in Arrow while they are shuffled and cut into splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import pyarrow as pa

from promptrig.config.data_specs import DataSpec
from promptrig.data.drawing import draw, share_of
from promptrig.data.prepared import SPLITS, Row, write_prepared
from promptrig.data.sources import data_folder, require_file
from promptrig.errors import UserError
from promptrig.files import file_hash

COLUMNS = ("id", "source", "target", "baseline", "group")
BATCH_ROWS = 1000
ORIGIN_NAMES = {"download": "official download", "folder": "data_dir", "sample": "bundled sample"}


@dataclass
class Ledger:
    """What was read and what was dropped, for the manifest."""

    inputs: dict[str, str] = field(default_factory=dict)
    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)

    def local_file(self, spec: DataSpec, name: str) -> Path:
        folder = data_folder(spec.origin, spec.data_dir)
        path = require_file(folder, name)
        try:
            self.inputs[path.relative_to(folder).as_posix()] = f"sha256:{file_hash(path)}"
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        return path


@dataclass(frozen=True)
class Pool:
    """The rows, and for each part (a split, say) the positions of its rows, shuffled."""

    table: datasets.Dataset
    parts: Mapping[str, list[int]]

    def part(self, name: str) -> list[int]:
        return self.parts.get(name, [])

    def rows(self, positions: Sequence[int]) -> Iterator[Row]:
        for start in range(0, len(positions), BATCH_ROWS):
            batch = self.table[positions[start : start + BATCH_ROWS]]
            for values in zip(*(batch[column] for column in COLUMNS), strict=True):
                pairs = zip(COLUMNS, values, strict=True)
                yield {column: value for column, value in pairs if value is not None}


@contextmanager
def pooled(rows: Iterable[tuple[str, Row]], seed: int, ledger: Ledger) -> Iterator[Pool]:
    """Hold (part, row) pairs in a temporary memory-mapped table, which is never reused."""
    keys: dict[str, list[tuple[bytes, int]]] = defaultdict(list)

    def unique_rows() -> Iterator[Row]:
        seen: set[str] = set()
        for part, row in rows:
            if row["id"] in seen:
                ledger.dropped["repeated id"] += 1
                continue
            keys[part].append((draw(seed, row["id"]), len(seen)))
            seen.add(row["id"])
            yield row

    with TemporaryDirectory(prefix="promptrig-") as scratch:
        table = _to_table(unique_rows(), Path(scratch) / "rows.arrow")
        yield Pool(table, {part: [at for _, at in sorted(keys[part])] for part in keys})


def _to_table(rows: Iterator[Row], path: Path) -> datasets.Dataset:
    schema = pa.schema([(column, pa.string()) for column in COLUMNS])
    with pa.ipc.new_stream(str(path), schema) as writer:
        while batch := list(islice(rows, BATCH_ROWS)):
            writer.write_batch(pa.RecordBatch.from_pylist(batch, schema))
    return datasets.Dataset.from_file(str(path))


def describe(title: str, spec: DataSpec) -> str:
    return f"{title} ({ORIGIN_NAMES[spec.origin]})"


def size_notes(title: str, official_rows: int, spec: DataSpec, ledger: Ledger) -> list[str]:
    """Say so if a copy is not of the official size, since its scores are then not comparable."""
    if spec.origin == "sample" or ledger.read == official_rows:
        return []
    return [f"This copy of {title} has {ledger.read:,} rows; the whole has {official_rows:,}."]


def write_splits(
    folder: Path,
    pool: Pool,
    splits: Mapping[str, list[int]],
    spec: DataSpec,
    ledger: Ledger,
    *,
    description: str,
    notes: Sequence[str] = (),
) -> None:
    """Cut each shuffled split to its size, and write it."""
    validation = splits["validation"]
    validation = validation[: share_of(len(validation), spec.validation_share)]
    kept = {
        "train": splits["train"][: spec.train_rows],
        "validation": validation[: spec.validation_rows],
        "test": splits["test"][: spec.test_rows],
    }
    if empty := [split for split in SPLITS if not kept[split]]:
        dropped = ", ".join(f"{count:,} ({reason})" for reason, count in ledger.dropped.items())
        raise UserError(
            f"{description} has no {' or '.join(empty)} rows. Read from "
            f"{', '.join(ledger.inputs)}: {ledger.read:,}. Dropped: {dropped or 'none'}. "
            "Check the files and the sizes asked for."
        )
    not_sampled = sum(len(splits[split]) - len(kept[split]) for split in SPLITS)
    write_prepared(
        folder,
        {split: pool.rows(kept[split]) for split in SPLITS},
        description=description,
        read=ledger.read,
        dropped={**ledger.dropped, "not sampled": not_sampled},
        inputs=ledger.inputs,
        notes=notes,
    )
