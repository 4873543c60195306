"""A run folder: its files, and reading it. This imports nothing heavy."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from promptrig.console import say
from promptrig.data.prepared import Row
from promptrig.data.repeats import HASH_BYTES, input_hash, seen_hashes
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
    write_jsonl,
)
from promptrig.models.refs import check_unchanged
from promptrig.record import FORMAT, RunRecord
from promptrig.specs import RunSpec

WITHOUT_CHECKSUMS = 1
RECORD = "run.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.jsonl"
SEEN = "seen_inputs.bin"
CHECKSUMS = "checksums"
# Trained weights are stored in fp32.
BYTES_PER_WEIGHT = 4
PARTS = ("config", "metrics", "provenance")
# Beside its test sets, a run keeps its own outputs for the first, and the backbone's as the second.
VALIDATION, UNTUNED = "validation", "untuned"


def predictions_name(test_set: str) -> str:
    if test_set in (VALIDATION, UNTUNED):
        return f"outputs.{test_set}.jsonl"
    return f"predictions.{test_set}.jsonl" if test_set else "predictions.jsonl"


def write_predictions(path: Path, name: str, rows: Sequence[Row]) -> None:
    """Nobody reads the inputs of the other outputs, which may be whole documents."""
    dropped = ("source", "probabilities") if name in (VALIDATION, UNTUNED) else ()
    if rows:
        kept = ({key: value for key, value in row.items() if key not in dropped} for row in rows)
        write_jsonl(path / predictions_name(name), kept)


def main_rows(rows: Sequence[Row]) -> list[Row]:
    """One for each example. An analogy may be asked for its other terms too."""
    return [row for row in rows if row.get("position", "D") == "D"]


def seal(path: Path, record: RunRecord) -> None:
    """Add the checksums of the folder's files to `record`, and write it as the last of them."""
    # Weights are read from disk as they are needed, so even a loaded model can change.
    check_unchanged(record.provenance.model, record.provenance.model_revision)
    files = sorted(file for file in path.iterdir() if file.name != RECORD and file.name[0] != ".")
    record.checksums = {file.name: file_hash(file) for file in files}
    write_record(path, record)


def write_record(path: Path, record: RunRecord) -> None:
    stored = record.model_dump(mode="json")
    record.checksums[RECORD] = stored[CHECKSUMS][RECORD] = _record_hash(stored)
    write_json(path / RECORD, stored)


def holds_only_a_run(path: Path) -> bool:
    """Whether replacing this folder would remove a run, intact or not, and nothing else."""
    try:
        record = _read_record(path)
    except UserError:
        return False
    # macOS leaves the last in any folder that was looked at.
    known = {RECORD, WEIGHTS, HISTORY, predictions_name(""), ".DS_Store"}
    return all(file.name in {*known, *record.get(CHECKSUMS, ())} for file in path.iterdir())


def key_of(path: Path) -> str | None:
    """Of the run in a folder, intact or not. None if there is none."""
    try:
        return str(_read_record(path).get("key"))
    except UserError:
        return None


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = read_json(path / RECORD)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} is not a finished run: it has no {RECORD}.") from None
    except ValueError as error:
        raise UserError(f"{path / RECORD} is damaged: {error}") from None
    if not isinstance(record, dict) or "format" not in record:
        raise UserError(f"{path / RECORD} was not written by promptrig.")
    check_format(record, FORMAT, path / RECORD, earlier=range(1, FORMAT))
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
    optional = {
        WEIGHTS,
        HISTORY,
        SEEN,
        *(name for name in checksums if name.endswith(".jsonl")),
    }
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
    record: RunRecord

    @classmethod
    def open(cls, path: Path, weights: bool = True) -> Self:
        """Refuse a run whose files have changed. Who loads no `weights` can skip reading them."""
        record = _read_record(path)
        if record["format"] != WITHOUT_CHECKSUMS:
            _check_files(path, record, weights)
        try:
            return cls(path, RunRecord.model_validate(record))
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise UserError(f"{path / RECORD} is damaged: {key}: {fault['msg']}.") from None

    @property
    def spec(self) -> RunSpec:
        return self.record.config

    @property
    def key(self) -> str:
        return self.record.key

    def with_settings(self, settings: dict[str, Any]) -> "RunFolder":
        """A copy in memory, whose record can be changed."""
        config = self.spec.model_copy(update=settings)
        return RunFolder(self.path, self.record.model_copy(update={"config": config}))

    def reads_header(self, source: Sequence[str] | None) -> bool:
        """After a table without one, a new table has one only if `source` gives names."""
        return self.record.data.columns.get("header", True) or not all(
            map(str.isdecimal, source or ())
        )

    @property
    def inputs(self) -> InputColumns:
        """A run on a built-in data set, or from before columns were recorded, has only `source`."""
        read = self.record.data.columns
        fields = read.get("template_fields")
        source, turns = read.get("source", (SOURCE,)), self.record.format == FORMAT
        return InputColumns(tuple(source), fields and tuple(fields), conversations=turns)

    @property
    def as_trained(self) -> RunSpec:
        """With the modules that its weights adapt. Earlier releases chose others on some models."""
        if self.record.format == FORMAT:
            return self.spec
        names: list[str] = []
        with suppress(OSError, SafetensorError), safe_open(self.path / WEIGHTS, "numpy") as file:
            names = file.keys()
        modules = (name.removeprefix("backbone.").partition(".lora_A.") for name in names)
        targets = tuple(module for module, found, _ in modules if found)
        return self.spec.model_copy(update={"lora_targets": targets} if targets else {})

    @property
    def output_limit(self) -> int:
        return self.record.output_limit or self.spec.max_new_tokens

    def seen_inputs(self) -> set[bytes] | None:
        """Their hashes. None for a run of an earlier release, or a copy without that file."""
        if not (file := self.path / SEEN).exists():
            return None
        stored = file.read_bytes()
        return {stored[at : at + HASH_BYTES] for at in range(0, len(stored), HASH_BYTES)}

    def seen_among(self, hashes: set[bytes]) -> set[bytes]:
        """Those of these inputs' hashes that it has seen."""
        if (seen := self.seen_inputs()) is not None:
            return hashes & seen
        if not (self.record.parameters.trainable or self.spec.shots):
            return set()
        unknown = f"{self.path} has no record of the rows that it has seen"
        rows = self.predictions() if self.has_predictions("") else []
        tested = seen_hashes(rows)
        # Data with all of its test rows is what it split, so it has seen the other rows.
        if rows and all(input_hash(row["source"]) in hashes for row in rows):
            say(f"{unknown}. This data has all its test rows, so only those count as new.")
            return hashes - tested
        say(f"Warning: {unknown}, so all rows count as new. Training it again adds one.")
        return set()

    def history(self) -> list[dict[str, float]]:
        return list(read_jsonl(self.path / HISTORY))

    def has_predictions(self, test_set: str) -> bool:
        return (self.path / predictions_name(test_set)).exists()

    def predictions(self, test_set: str = "") -> list[dict[str, Any]]:
        return list(read_jsonl(self.path / predictions_name(test_set)))
