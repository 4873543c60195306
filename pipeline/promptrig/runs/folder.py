"""A run folder: its files, and reading it. This imports nothing heavy."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from promptrig.data.template import SOURCE, InputColumns
from promptrig.errors import UserError
from promptrig.files import (
    cached_hash,
    check_format,
    file_hash,
    read_json,
    read_jsonl,
    value_hash,
    write_json,
)
from promptrig.models.refs import check_unchanged
from promptrig.specs import RunSpec

FORMAT = 2
WITHOUT_CHECKSUMS = 1
RECORD = "run.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.jsonl"
CHECKSUMS = "checksums"
PARTS = ("config", "metrics", "provenance")


def predictions_name(test_set: str) -> str:
    return f"predictions.{test_set}.jsonl" if test_set else "predictions.jsonl"


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Add the checksums of the folder's files to `record`, and write it as the last of them."""
    # Weights are read from disk as they are needed, so even a loaded model can change.
    check_unchanged(record["provenance"]["model"], record["provenance"]["model_revision"])
    files = sorted(file for file in path.iterdir() if file.name != RECORD and file.name[0] != ".")
    record[CHECKSUMS] = {file.name: file_hash(file) for file in files}
    record[CHECKSUMS][RECORD] = _record_hash(record)
    write_json(path / RECORD, record)


def holds_only_a_run(path: Path) -> bool:
    """Whether replacing this folder would remove a run, intact or not, and nothing else."""
    try:
        record = _read_record(path)
    except UserError:
        return False
    # macOS leaves the last in any folder that was looked at.
    known = {RECORD, WEIGHTS, HISTORY, predictions_name(""), ".DS_Store"}
    return all(file.name in {*known, *record.get(CHECKSUMS, ())} for file in path.iterdir())


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = read_json(path / RECORD)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} is not a finished run: it has no {RECORD}.") from None
    except ValueError as error:
        raise UserError(f"{path / RECORD} is damaged: {error}") from None
    if not isinstance(record, dict) or "format" not in record:
        raise UserError(f"{path / RECORD} was not written by promptrig.")
    check_format(record, FORMAT, path / RECORD, earlier=[WITHOUT_CHECKSUMS])
    parts = PARTS if record["format"] == WITHOUT_CHECKSUMS else (*PARTS, CHECKSUMS)
    if missing := [part for part in parts if not isinstance(record.get(part), dict)]:
        raise UserError(f"{path / RECORD} is damaged: it has no {missing[0]}.")
    return record


def _record_hash(record: dict[str, Any]) -> str:
    """Of its values, so that an editor or git may change the file's spaces and line ends."""
    others = {name: digest for name, digest in record[CHECKSUMS].items() if name != RECORD}
    # As it will be read: JSON turns keys into texts, which sort in another order.
    return value_hash(json.loads(json.dumps(record | {CHECKSUMS: others})))


def _check_files(path: Path, record: dict[str, Any], weights: bool) -> None:
    checksums = record[CHECKSUMS]
    if checksums.get(RECORD) != _record_hash(record):
        raise _changed(path / RECORD)
    # A user may copy a run without these. Whoever needs one reports that it is missing.
    optional = {WEIGHTS, HISTORY, *(name for name in checksums if name.startswith("predictions."))}
    for name in sorted({*checksums, *optional} - {RECORD}):
        if not (file := path / name).exists():
            if name not in optional:
                raise UserError(f"{path} is damaged: it has no {name}.")
        elif (weights or name != WEIGHTS) and cached_hash(file) != checksums.get(name):
            raise _changed(file)


def _changed(file: Path) -> UserError:
    return UserError(
        f"{file} is damaged or was edited: it does not match the run's checksums. Restore it from "
        "a copy, or train the run again. In a pipeline, `dvc repro` does that."
    )


@dataclass(frozen=True)
class RunFolder:
    path: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, path: Path, weights: bool = True) -> Self:
        """Refuse a run whose files have changed. Who loads no `weights` can skip reading them."""
        record = _read_record(path)
        if record["format"] != WITHOUT_CHECKSUMS:
            _check_files(path, record, weights)
        return cls(path, record)

    @cached_property
    def spec(self) -> RunSpec:
        try:
            spec = RunSpec.model_validate(self.record["config"])
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, ("config", *fault["loc"])))
            raise UserError(f"{self.path / RECORD} is damaged: {key}: {fault['msg']}.") from None
        if spec.spc and "spc_weight" not in self.record["config"]:
            # This is how SPC was trained before these two settings existed.
            return spec.model_copy(update={"spc_weight": 1.0, "joint_clipping": True})
        return spec

    @property
    def key(self) -> str:
        """The hash of the run's settings, data and code."""
        return str(self.record["key"])

    @property
    def inputs(self) -> InputColumns:
        """A run on a built-in data set, or from before columns were recorded, has only `source`."""
        read = self.record.get("data", {}).get("columns", {})
        fields = read.get("template_fields")
        return InputColumns(tuple(read.get("source", (SOURCE,))), fields and tuple(fields))

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self.record["metrics"])

    @property
    def warnings(self) -> list[str]:
        """Signs that training failed. A run from before they were recorded has none."""
        return list(self.record.get("warnings", ()))

    def history(self) -> list[dict[str, float]]:
        return list(read_jsonl(self.path / HISTORY))

    def predictions(self, test_set: str = "") -> list[dict[str, Any]]:
        return list(read_jsonl(self.path / predictions_name(test_set)))
