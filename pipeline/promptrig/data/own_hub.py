"""A user's choice of hub data set, as rows of texts."""

from collections.abc import Sequence
from typing import Any

from promptrig.config.data_specs import OwnDataSpec
from promptrig.data import downloads
from promptrig.data.tabular.arrow import table_rows
from promptrig.data.tabular.header import Fields, positions
from promptrig.errors import UserError

SPLIT_NAMES = {
    "train": ("train",),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}


def read_hub(
    spec: OwnDataSpec, name: str, columns: Sequence[str], inputs: dict[str, str], notes: list[str]
) -> dict[str, list[Fields]]:
    """The rows of each of our splits that the data set has. It adds to `inputs` and `notes`."""
    hub = downloads.hub_dataset(str(spec.hub), spec.hub_config, spec.hub_revision)
    inputs[name] = downloads.hub_commit(hub) or spec.hub_revision or "no revision pinned"
    theirs = {
        ours: found
        for ours, names in SPLIT_NAMES.items()
        if (found := next((split for split in names if split in hub), None))
    }
    if len(hub) == 1:
        theirs = {"train": next(iter(hub))}
    if "train" not in theirs:
        raise UserError(
            f"{name} has no split named train, only {', '.join(hub)}. Save the one to train on "
            "as a file, and use `file`."
        )
    if unused := [split for split in hub if split not in theirs.values()]:
        notes.append(f"These splits of {name} are not used: {', '.join(unused)}.")
    return {ours: _rows(hub[split], columns, f"{name} {split}") for ours, split in theirs.items()}


def _rows(dataset: Any, columns: Sequence[str], name: str) -> list[Fields]:
    from datasets import ClassLabel

    rows = table_rows(dataset.with_format("arrow")[:], columns, name)
    for column, at in positions(dataset.column_names, columns, name).items():
        feature = dataset.features[dataset.column_names[at]]
        if isinstance(feature, ClassLabel):
            # A model writes words, not class numbers. The number -1 means no label.
            words = {str(number): word for number, word in enumerate(feature.names)}
            for row in rows:
                row[column] = words.get(row[column], "")
    return rows
