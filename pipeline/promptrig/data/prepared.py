"""The prepared format: a JSON Lines file for each split, and a manifest that accounts for them.

A row has `id`, `source`, `target` and `baseline` (the trivial answer), `group` where rows
belong together, and the further keys that docs/data.md lists. Training rows are shuffled by the
data seed, so any prefix is a random sample.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

from promptrig.data.label_sets import LabelSet
from promptrig.data.template import Input, Target
from promptrig.files import (
    check_format,
    file_hash,
    read_json,
    read_jsonl,
    value_hash,
    write_json,
    write_jsonl,
)

FORMAT = 1
SPLITS = ("train", "validation", "test")

Row = dict[str, Any]


class Output(NamedTuple):
    text: str
    # Whether it reached max_new_tokens before its end token.
    cut_off: bool = False
    # Of each label, where the answer is the likeliest.
    probabilities: dict[str, float] | None = None

    def as_columns(self) -> Row:
        optional = {"probabilities": self.probabilities, "cut_off": self.cut_off}
        return {"prediction": self.text} | {key: value for key, value in optional.items() if value}


@dataclass
class ReadLog:
    """What the manifest will record, collected while the data is read."""

    description: str
    # The hash of each file, or the revision of each hub data set.
    inputs: dict[str, str] = field(default_factory=dict)
    read: int = 0
    # Counts of rows, by the reason that they were dropped.
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    # The columns of a user's file that were read, by their role.
    columns: dict[str, Any] | None = None


def write_sampled(
    folder: Path, splits: Mapping[str, Iterable[Row]], log: ReadLog, not_sampled: int
) -> None:
    """`write_prepared` from a log. `not_sampled` counts the rows beyond the sizes asked for."""
    write_prepared(
        folder,
        splits,
        description=log.description,
        read=log.read,
        dropped={**log.dropped, "not sampled": not_sampled},
        inputs=log.inputs,
        notes=log.notes,
        columns=log.columns,
    )


def write_prepared(
    folder: Path,
    splits: Mapping[str, Iterable[Row]],
    *,
    description: str,
    read: int,
    dropped: Mapping[str, int],
    inputs: Mapping[str, str],
    notes: Sequence[str] = (),
    columns: Mapping[str, Any] | None = None,
) -> None:
    """Write the splits. Each of the `read` rows is in one of them, or counted in `dropped`.

    `inputs` maps each file or hub data set that was read to its hash or revision. Tables print
    the `description` and the `notes`.
    """
    written: dict[str, dict[str, Any]] = {}
    for split, rows in splits.items():
        path = folder / f"{split}.jsonl"
        write_jsonl(path, rows)
        with path.open("rb") as lines:
            written[split] = {"rows": sum(1 for _ in lines), "sha256": file_hash(path)}
    lost = read - sum(split["rows"] for split in written.values()) - sum(dropped.values())
    if lost:
        raise AssertionError(f"{lost} rows of {description} are unaccounted for")
    manifest = {
        "format": FORMAT,
        "description": description,
        "notes": list(notes),
        "inputs": dict(inputs),
        "read": read,
        "dropped": {reason: count for reason, count in sorted(dropped.items()) if count},
        "splits": written,
        **({"columns": columns} if columns else {}),
    }
    write_json(folder / "manifest.json", manifest)


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = read_json(folder / "manifest.json")
    check_format(manifest, FORMAT, folder / "manifest.json")
    return manifest


def data_hash(folder: Path) -> str:
    """What a run records of its data. Analogies have a manifest of the same form."""
    return value_hash(read_json(folder / "manifest.json")["splits"])


def answers_of(row: Row) -> list[str]:
    """Every right answer. The first is the row's `target`."""
    if row.get("several_labels"):
        return [LabelSet(row["target"])]
    return list(row.get("references") or [row["target"]])


def input_of(row: Row) -> Input:
    return cast(Input, row.get("fields") or row.get("messages") or row["source"])


def target_of(row: Row) -> Target:
    return cast(Target, row.get("reply") or row["target"])


def read_split(folder: Path, split: str, limit: int | None = None) -> Iterator[Row]:
    return islice(read_jsonl(folder / f"{split}.jsonl"), limit)


def prediction_row(row: Row, output: Output) -> Row:
    """Of several references, `reference` is the one that the output equals, or else the first."""
    matching = (text for text in answers_of(row) if text.strip() == output.text.strip())
    texts = {"source": row["source"], "reference": next(matching, row["target"])}
    optional = {
        "references": row.get("references"),
        "several_labels": row.get("several_labels"),
        "group": row.get("group"),
        # A user's ids may repeat, and do not show whether two runs had the same test set.
        "content_id": row["id"] if "user_id" in row else None,
    }
    named = {"id": row.get("user_id", row["id"]), **texts, **output.as_columns()}
    return named | {key: value for key, value in optional.items() if value}


def name_rows(splits: Mapping[str, Sequence[Row]]) -> dict[str, list[str]]:
    """By split, the ids under which its rows are handed out. No two rows share one.

    They are those of `predictions.jsonl` wherever those tell the rows apart. An earlier split
    keeps its ids when a later one is added.
    """
    named, taken = {}, set[str]()
    for split, rows in splits.items():
        own = [str(row.get("user_id", row["id"])).strip() for row in rows]
        hashes = [row["id"] for row in rows]
        fits = (ids for ids in (own, hashes) if len(set(ids) - taken) == len(rows))
        named[split] = next(fits, None) or [f"{split}-{each}" for each in hashes]
        taken.update(named[split])
    return named
