"""A run folder: its files, and reading it. This imports nothing heavy."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from promptrig.config.run_specs import RunSpec
from promptrig.errors import UserError
from promptrig.files import check_format, read_json, read_jsonl

FORMAT = 1
RECORD = "run.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.jsonl"


def predictions_name(test_set: str) -> str:
    return f"predictions.{test_set}.jsonl" if test_set else "predictions.jsonl"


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
        check_format(record, FORMAT, path / RECORD)
        return cls(path, record)

    @cached_property
    def spec(self) -> RunSpec:
        return RunSpec.model_validate(self.record["config"])

    @property
    def key(self) -> str:
        """The hash of the run's settings, data and code."""
        return str(self.record["key"])

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self.record["metrics"])

    def history(self) -> list[dict[str, float]]:
        return list(read_jsonl(self.path / HISTORY))

    def predictions(self, test_set: str = "") -> list[dict[str, Any]]:
        return list(read_jsonl(self.path / predictions_name(test_set)))
