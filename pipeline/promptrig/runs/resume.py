"""When a run's checkpoints are written, and what they hold besides the training's own state."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from promptrig import stopping
from promptrig.console import say
from promptrig.errors import DiskFull, Stopped, UserError
from promptrig.record import Provenance
from promptrig.runs.model import LoadedModel
from promptrig.runs.provenance import peak_memory_mb
from promptrig.training import distributed
from promptrig.training.checkpointing import Checkpointer, CheckpointFolder, TrainState
from promptrig.training.loop import Log

INTERVAL_VARIABLE = "PROMPTRIG_CHECKPOINT_SECONDS"
# Training that took less is done again sooner than it is worth writing down before the test.
SHORT_SECONDS = 20.0


def checkpoint_interval() -> float:
    text = os.environ.get(INTERVAL_VARIABLE) or "600"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise UserError(f"{INTERVAL_VARIABLE} must be a number of seconds, not {text!r}.")
    return seconds


class DiskCheckpointer(Checkpointer):
    """The writer's state is every process's, so it saves and stops without asking the others."""

    def __init__(
        self,
        checkpoints: CheckpointFolder | None,
        loaded: LoadedModel,
        provenance: Provenance,
        history: list[dict[str, float]],
        log: Log,
        started: float,
    ) -> None:
        """`started` is when this attempt did, by the monotonic clock."""
        self._checkpoints, self._started = checkpoints, started
        self._loaded, self._history, self._log = loaded, history, log
        self._provenance = provenance
        self._interval, self._saved_at = checkpoint_interval(), time.monotonic()
        self._warned = False
        self._earlier_peak_mb = 0
        # The working time of the attempts before this one.
        self.earlier_seconds = 0.0
        # Each change of machine in mid-run.
        self.notes: list[str] = []
        self.has_checkpoint = False

    def peak_memory_mb(self) -> int:
        return max(self._earlier_peak_mb, peak_memory_mb(self._loaded.model.device))

    def restored(self) -> TrainState | None:
        with distributed.writer_first():
            state = self._checkpoints.latest() if self._checkpoints else None
        self._saved_at = time.monotonic()
        if state:
            self._take_over(state.values["run"], _step(state))
        return state

    def maybe_save(self, take: Callable[[], TrainState], last: bool = False) -> None:
        signal = stopping.requested()
        wait = min(self._interval, SHORT_SECONDS) if last else self._interval
        due = signal or time.monotonic() - self._saved_at >= wait or (last and self.has_checkpoint)
        if not due or not distributed.is_writer():
            return
        state = take()
        saved = self._save(state)
        if signal := stopping.requested():
            raise Stopped(signal, _step(state) if saved else None)

    def _save(self, state: TrainState) -> bool:
        if not self._checkpoints:
            return False
        run = {
            "started": self._provenance.started,
            "seconds": self.earlier_seconds + time.monotonic() - self._started,
            "machine": self._machine(),
            "peak_memory_mb": self.peak_memory_mb(),
            "notes": self.notes,
            "history": self._history,
            "truncated": self._loaded.tokenizer.truncated,
            "unreadable": self._loaded.tokenizer.unreadable,
        }
        try:
            self._checkpoints.save(TrainState(state.values | {"run": run}, state.tensors))
        except OSError as error:
            if not self._warned:
                cause = error.cause if isinstance(error, DiskFull) else f"{error}."
                say(f"Warning: {cause} The run continues without this checkpoint.")
            self._warned = True
            return False
        finally:
            self._saved_at = time.monotonic()
        self._warned, self.has_checkpoint = False, True
        return True

    def _take_over(self, run: dict[str, Any], step: int) -> None:
        say(f"{self._loaded.spec.name}: resuming after step {step}.")
        tokenizer, now = self._loaded.tokenizer, self._machine()
        tokenizer.truncated = Counter(run["truncated"])
        tokenizer.unreadable = Counter(run["unreadable"])
        self._provenance.started, self.earlier_seconds = run["started"], run["seconds"]
        self._earlier_peak_mb, self.notes = run["peak_memory_mb"], run["notes"]
        self.has_checkpoint = True
        for row in run["history"]:
            self._log(row)
        changes = [
            f"{k} {now[k]} (was {was})" for k, was in run["machine"].items() if was != now[k]
        ]
        if changes:
            self.notes.append(
                f"Resumed after step {step} with {', '.join(changes)}, so the result may differ "
                "from an uninterrupted run's."
            )
            say(f"Warning: {self.notes[-1]}")

    def _machine(self) -> dict[str, Any]:
        """What changes a result's bits without being part of the checkpoint's key."""
        found = self._provenance
        named = found.model_dump(include={"precision", "device", "threads"})
        named["micro_batch_size"] = self._loaded.spec.micro_batch_size
        return named | {name: found.versions[name] for name in ("torch", "transformers")}


def _step(state: TrainState) -> int:
    return int(state.values["outcome"]["steps"])
