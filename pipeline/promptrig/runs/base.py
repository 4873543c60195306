"""What every run has, with or without a language model: its key, its record and its files."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Any

from promptrig.data.prepared import Row, data_hash
from promptrig.data.repeats import seen_hashes
from promptrig.files import read_json, share_like, value_hash, write_jsonl
from promptrig.models.refs import ModelRef
from promptrig.record import Data, Provenance, RunRecord
from promptrig.runs import folder
from promptrig.runs.folder import RunFolder
from promptrig.specs import NOT_OF_CHECKPOINTS, NOT_OF_THE_KEY
from promptrig.tasks.base import Task

# By the name of their file.
Predictions = dict[str, list[Row]]


class BaseRunner(ABC):
    """`record` and `history` grow while it runs, for whoever watches."""

    def __init__(
        self, task: Task, code: str, init_from: RunFolder | None = None, ref: ModelRef | None = None
    ) -> None:
        self._task, self._init_from, self.spec = task, init_from, task.spec
        manifest = read_json(task.folder / "manifest.json")
        self._origins: dict[str, Any] = {
            "model_revision": ref.revision if ref else "",
            "data_hash": data_hash(task.folder),
            "code_hash": code,
            "init_from": init_from.key if init_from else None,
        }
        self.history: list[dict[str, float]] = []
        self.record = RunRecord(
            key=self.key_without(()),
            config=self.spec,
            decoder_only=bool(ref and ref.architecture.decoder_only),
            data=Data(
                **{k: manifest[k] for k in ("description", "notes", "columns") if k in manifest}
            ),
            provenance=Provenance(
                model=ref.name if ref else "", started=time.time(), **self._origins
            ),
        )

    def key_without(self, settings: Collection[str]) -> str:
        # Without unset values, so that a new optional setting changes no run's key.
        left_out = {*settings, *NOT_OF_THE_KEY}
        kept = self.spec.model_dump(mode="json", exclude_none=True, exclude=left_out)
        return value_hash([kept, self._origins])

    @property
    def checkpoint_key(self) -> str:
        """A run that needs less memory, or decodes otherwise, goes on from the same checkpoint."""
        # In a decoder-only model, a longer output takes positions from the source.
        is_longer = self.spec.max_new_tokens > self.spec.max_target_length
        takes_room = self.record.decoder_only and is_longer
        return self.key_without(NOT_OF_CHECKPOINTS - ({"max_new_tokens"} if takes_room else set()))

    @abstractmethod
    def run(
        self,
        out: Path,
        keep_weights: bool = True,
        cache: Path | None = None,
        checkpoints: Path | None = None,
    ) -> RunFolder: ...

    def _finish(self, draft: Path, predictions: Predictions) -> None:
        """Write all but the weights."""
        for name, rows in predictions.items():
            folder.write_predictions(draft, name, rows)
        if self.spec.trial is None:
            seen = seen_hashes(self._task.seen_rows())
            seen |= (self._init_from and self._init_from.seen_inputs()) or set()
            (draft / folder.SEEN).write_bytes(b"".join(sorted(seen)))
        write_jsonl(draft / folder.HISTORY, self.history)
        folder.seal(draft, self.record)
        share_like(draft / folder.RECORD, draft.glob("*.safetensors"))
