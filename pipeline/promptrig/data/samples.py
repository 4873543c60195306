"""Smaller training sizes of prepared data. Each is the start of the next, so they are nested."""

from collections import Counter
from pathlib import Path
from typing import Any

from promptrig.data.labels import labels_in, most_common_label
from promptrig.data.prepared import SPLITS, read_manifest, read_split, write_prepared


def smaller_folder(folder: Path, rows: int) -> Path:
    return folder / "sizes" / str(rows)


def write_smaller(folder: Path, rows: int, has_labels: bool) -> None:
    """With the first training rows alone, exactly as if no more had been asked for."""
    manifest, splits = (
        read_manifest(folder),
        {name: list(read_split(folder, name)) for name in SPLITS},
    )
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
