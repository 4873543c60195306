"""A run folder: its files, and reading it. This imports nothing heavy."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from promptrig.errors import UserError
from promptrig.files import check_format, read_json, read_jsonl, write_json
from promptrig.specs import RunSpec

FORMAT = 1
RECORD = "run.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.jsonl"
PARTS = ("config", "metrics", "provenance")


def predictions_name(test_set: str) -> str:
    return f"predictions.{test_set}.jsonl" if test_set else "predictions.jsonl"


def write_record(path: Path, record: dict[str, Any]) -> None:
    """The last file of a run folder."""
    write_json(path / RECORD, record)


def holds_only_a_run(path: Path) -> bool:
    """Whether replacing this folder would remove a run and nothing else."""
    try:
        RunFolder.open(path)
    except UserError:
        return False
    # macOS leaves the last in any folder that was looked at.
    known = {RECORD, WEIGHTS, HISTORY, predictions_name(""), ".DS_Store"}
    return all(file.name in known for file in path.iterdir())


@dataclass(frozen=True)
class RunFolder:
    path: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            record = read_json(path / RECORD)
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"{path} is not a finished run: it has no {RECORD}.") from None
        except ValueError as error:
            raise UserError(f"{path / RECORD} is damaged: {error}") from None
        if not isinstance(record, dict) or "format" not in record:
            raise UserError(f"{path / RECORD} was not written by promptrig.")
        check_format(record, FORMAT, path / RECORD)
        if missing := [part for part in PARTS if part not in record]:
            raise UserError(f"{path / RECORD} is damaged: it has no {missing[0]}.")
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
