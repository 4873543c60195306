"""Beside a task's prepared data: its smaller training sizes, and its further test sets."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from promptrig.data import user
from promptrig.data.labels import labels_in, most_common_label
from promptrig.data.prepared import SPLITS, Row, read_manifest, read_split, write_prepared
from promptrig.data.repeats import seen_hashes
from promptrig.data.template import InputColumns
from promptrig.specs import OwnDataSpec


def every_split(prepared: Path, more_tests: Mapping[str, OwnDataSpec]) -> dict[str, list[Row]]:
    """In the order that `name_rows` needs. No further test set has a row that any run has seen."""
    splits = {name: list(read_split(prepared, name)) for name in ("test", "validation", "train")}
    train, columns = splits.pop("train"), read_manifest(prepared).get("columns", {})
    seen = seen_hashes((*train, *splits["validation"]) if more_tests else ())
    for name, spec in more_tests.items():
        spec = spec.model_copy(update={"several_labels": columns.get("several_labels", False)})
        inputs = InputColumns(spec.source, spec.template_fields)
        rows = user.read_test_rows(spec, inputs, {"group", "id"}, seen.intersection)
        label = {"baseline": train[0]["baseline"]} if spec.labels else {}
        splits[name] = [row | label for row in rows]
    return splits | {"train": train}


def smaller_folder(folder: Path, rows: int) -> Path:
    return folder / "sizes" / str(rows)


def write_smaller(folder: Path, rows: int, has_labels: bool) -> None:
    """With the first training rows alone, as if no more had been asked for. So sizes are nested."""
    manifest = read_manifest(folder)
    splits = {name: list(read_split(folder, name)) for name in SPLITS}
    dropped = Counter(manifest["dropped"]) + Counter({"not sampled": len(splits["train"][rows:])})
    del splits["train"][rows:]
    if has_labels:
        label = most_common_label(labels_in(splits["train"]))
        splits = {
            name: [row | {"baseline": label} for row in each] for name, each in splits.items()
        }
    kept: dict[str, Any] = {
        key: manifest.get(key) for key in ("description", "read", "inputs", "notes", "columns")
    }
    write_prepared(smaller_folder(folder, rows), splits, dropped=dropped, **kept)
