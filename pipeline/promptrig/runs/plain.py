"""A run without a language model, such as TF-IDF or another system's predictions."""

import time
from pathlib import Path

import torch

from promptrig.data.prepared import prediction_row
from promptrig.data.subsets import every_split
from promptrig.errors import UserError
from promptrig.extensions import WithoutBackbone
from promptrig.files import staged_folder
from promptrig.record import RunRecord
from promptrig.runs.base import BaseRunner
from promptrig.runs.folder import VALIDATION, RunFolder
from promptrig.runs.provenance import machine, peak_memory_mb, reset_peak_memory

CPU = torch.device("cpu")


class PlainRunner(BaseRunner):
    def run(
        self,
        out: Path,
        keep_weights: bool = True,
        cache: Path | None = None,
        checkpoints: Path | None = None,
    ) -> RunFolder:
        spec, method, splits = self.spec, self.spec.tuning, every_split(self._task.folder, {})
        assert isinstance(method, WithoutBackbone)
        if not method.suits(spec.task, bool(spec.labels)):
            raise UserError(
                f"{spec.method} is for a task with labels. Name the metric accuracy or f1."
            )
        reset_peak_memory(CPU)
        with staged_folder(out) as draft:
            started = time.monotonic()
            self.record = record = RunRecord(**dict(self.record) | method.fit(splits, draft))
            fitted, predictions = time.monotonic(), {}
            for name, split in (("", "test"), (VALIDATION, "validation")):
                outputs = method.answers(spec.task, splits, split, draft) or ()
                predictions[name] = list(map(prediction_row, splits[split], outputs))
            counted = splits if method.learns else {"train": (), "test": splits["test"]}
            rows = {"rows": {name: len(each) for name, each in counted.items()}}
            record.data = record.data.model_copy(update=self._task.summary() | rows)
            origin = {"finished": time.time(), "seconds": time.monotonic() - started}
            # What another system's predictions have cost is not known.
            if method.learns:
                record.training.seconds = fitted - started
                record.prediction.examples = sum(map(len, predictions.values()))
                record.prediction.seconds = time.monotonic() - fitted
                origin |= {"peak_memory_mb": peak_memory_mb(CPU)}
            known = machine(CPU) | origin | {"precision": "fp32"}
            record.provenance = record.provenance.model_copy(update=known)
            self._finish(draft, predictions)
        return RunFolder(out, record)
