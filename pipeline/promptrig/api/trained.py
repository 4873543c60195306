"""A finished run, ready to generate."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from promptrig.api.checks import checked
from promptrig.config.run_specs import RunSpec
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.network.hardware import Hardware, choose_hardware
from promptrig.runs.assembly import reassemble
from promptrig.runs.folder import RunFolder


class TrainedRun:
    def __init__(self, run: RunFolder, device: torch.device) -> None:
        self.spec: RunSpec = run.spec
        self.metrics: dict[str, float] = run.metrics
        self.warnings: list[str] = run.warnings
        self.record: dict[str, Any] = run.record
        self._assembly = reassemble(run)
        # In bf16, a text's output would depend on the other texts in its batch.
        self._assembly.model.put_on(Hardware(device, bf16=False))

    def generate(
        self,
        texts: Sequence[str],
        *,
        num_beams: int | None = None,
        max_new_tokens: int | None = None,
    ) -> list[str]:
        """One output for each text, with the run's decoding settings but for those given."""
        if isinstance(texts, str):
            raise UserError("generate takes a list of texts. Put a single text in a list.")
        changes = checked({"num_beams": num_beams, "max_new_tokens": max_new_tokens})
        codec = self._assembly.codec
        codec.truncated.clear()
        codec.unreadable.clear()
        outputs = self._assembly.generate(
            list(texts), self.spec.model_copy(update=changes), "given"
        )
        if codec.truncated or codec.unreadable:
            say("\n".join(self._assembly.notes()))
        return outputs


def load_run(path: str | PathLike[str], device: str | torch.device | None = None) -> TrainedRun:
    """The run in a folder, on the backbone that it was trained with. By default on any GPU."""
    run = RunFolder.open(Path(path).expanduser())
    return TrainedRun(run, choose_hardware().device if device is None else torch.device(device))
