"""A task's splits with its further test sets, as they are predicted and handed out."""

from collections.abc import Mapping
from pathlib import Path

from promptrig.data import user
from promptrig.data.prepared import Row, read_manifest, read_split
from promptrig.data.repeats import input_hash
from promptrig.data.template import InputColumns
from promptrig.specs import OwnDataSpec


def every_split(prepared: Path, more_tests: Mapping[str, OwnDataSpec]) -> dict[str, list[Row]]:
    """In the order that `name_rows` needs. No further test set has a row that any run has seen."""
    splits = {name: list(read_split(prepared, name)) for name in ("test", "validation", "train")}
    train, columns = splits.pop("train"), read_manifest(prepared).get("columns", {})
    learnt = (*train, *splits["validation"]) if more_tests else ()
    seen = {
        input_hash(row["source"], group)
        for row in learnt
        for group in {"", str(row.get("group", ""))}
    }
    for name, spec in more_tests.items():
        spec = spec.model_copy(update={"several_labels": columns.get("several_labels", False)})
        inputs = InputColumns(spec.source, spec.template_fields)
        rows = user.read_test_rows(spec, inputs, {"group", "id"}, seen.intersection)
        label = {"baseline": train[0]["baseline"]} if spec.labels else {}
        splits[name] = [row | label for row in rows]
    return splits | {"train": train}
