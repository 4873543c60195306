"""The scheduling loop: start each stale stage once its inputs are ready, and record it in DVC.

A stage is first waiting (for its dependencies), then ready (for a free slot), then running.
"""

import signal
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from promptrig.console import say
from promptrig.environment import state_folder
from promptrig.errors import UserError
from promptrig.scheduler import attempts, stale
from promptrig.scheduler.attempts import Attempt, earlier_attempts
from promptrig.scheduler.dvc_adapter import Node, Recorder
from promptrig.scheduler.local import LocalExecutor
from promptrig.scheduler.progress import ProgressView, StageStatus, elapsed
from promptrig.scheduler.resources import Allocation, Resources, SlotGroup
from promptrig.stopping import handled

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
POLL_SECONDS = 0.1


class Executor(Protocol):
    """Runs attempts, either on this host or on Slurm."""

    def start(self, attempt: Attempt) -> None: ...

    def state(self, attempt: Attempt) -> str | None:
        """The state to show, such as "queued", or None once the attempt has ended."""

    def stop(self, attempt: Attempt, number: int) -> None:
        """Ask the attempt to stop, with the signal `number` where that can be chosen."""

    def why_no_status(self, attempt: Attempt) -> str:
        """Explain an attempt that ended without an exit status."""


class AttemptPool:
    """The current attempts and their slots, including those that an earlier coordinator left."""

    def __init__(self, resources: Resources, slurm: Executor) -> None:
        self.resources, self._local, self._slurm = resources, LocalExecutor(), slurm
        self.attempts = earlier_attempts()
        # By stage, the peak memory that a preflight measured.
        self.peaks_mb: dict[str, int] = {}

    def executor(self, attempt: Attempt) -> Executor:
        return self._slurm if attempt.on_slurm else self._local

    def state(self, attempt: Attempt) -> str | None:
        return self.executor(attempt).state(attempt)

    def taken(self) -> dict[str, float]:
        """The share of each slot that is in use."""
        shares: dict[str, float] = defaultdict(float)
        for attempt in filter(self.state, self.attempts.values()):
            for slot in attempt.slots:
                shares[slot] += attempt.share
        return shares

    def start(
        self,
        name: str,
        commands: list[list[str]],
        folder: Path,
        allocation: Allocation,
        devices: int,
        inputs: str,
        outputs: Sequence[Path] = (),
    ) -> Attempt:
        attempt = Attempt(
            name=name,
            token=uuid.uuid4().hex[:12],
            state_folder=str(state_folder()),
            commands=commands,
            working_folder=str(folder),
            variables=allocation.variables,
            inputs=inputs,
            outputs=list(map(str, outputs)),
            on_slurm=allocation.on_slurm,
            slots=allocation.slots,
            devices=devices,
            started=time.time(),
            share=allocation.share,
        )
        # It is saved before it starts, so that a crash leaves no unknown process.
        attempt.save()
        self.executor(attempt).start(attempt)
        self.attempts[name] = attempt
        return attempt

    def forget(self, name: str) -> None:
        self.attempts.pop(name).discard()

    def failure(self, attempt: Attempt) -> str:
        status = attempt.status()
        if status is None:
            return self.executor(attempt).why_no_status(attempt)
        return attempts.failure(attempt.log, status)


class Coordinator:
    def __init__(self, pool: AttemptPool, recorder: Recorder, progress: ProgressView) -> None:
        self.signals: list[int] = []
        self._pool, self._recorder, self._progress = pool, recorder, progress
        self._waiting: list[Node] = []
        # The number of devices that each ready stage needs.
        self._ready: dict[Node, int] = {}
        self._running: dict[Node, str] = {}
        # Adopted stages whose inputs have changed. They are stopped, and then started again.
        self._outdated: set[Node] = set()
        self._priority: dict[Node, tuple[bool, int]] = {}

    def build(self, nodes: Sequence[Node]) -> None:
        """Bring `nodes` up to date. They come in dependency order, with the most urgent first."""
        self._waiting = [node for node in nodes if node.name not in self._progress.statuses]
        # Tables go first, so that the user sees results early.
        self._priority = {node: (not stale.is_table(node), n) for n, node in enumerate(nodes)}
        forwarded = False
        # Signals are only queued, so that none interrupts DVC while it records a stage.
        with handled(STOP_SIGNALS, self.signals.append), self._progress.shown():
            while self._running or (not self.signals and (self._waiting or self._ready)):
                if self.signals and not forwarded:
                    say("Stopping. The stages write their checkpoints. Ctrl-C again kills them.")
                    self._stop_all(signal.SIGTERM)
                    forwarded = True
                elif signal.SIGINT in self.signals[1:]:
                    self._stop_all(signal.SIGKILL)
                    return
                self._poll_running()
                self._check_waiting()
                self._start_what_fits()
                self._recorder.write_if_due()
                attempts = self._pool.attempts
                self._progress.refresh(
                    [(attempts[n.name], state) for n, state in self._running.items()]
                )
                time.sleep(POLL_SECONDS)

    def _check_waiting(self) -> None:
        """Handle each waiting stage whose dependencies have all ended."""
        statuses = self._progress.statuses
        for node in list(self._waiting):
            if self.signals or not all(name in statuses for name in node.needs):
                continue
            self._waiting.remove(node)
            if unmet := [name for name in node.needs if not statuses[name].succeeded]:
                self._progress.finish(node.name, StageStatus.SKIPPED, f"needs {unmet[0]}")
                continue
            with self._errors_fail(node):
                if not self._adopt(node):
                    self._skip_restore_or_queue(node)

    def _adopt(self, node: Node) -> bool:
        """Take over a killed coordinator's attempt, if it is running or has usable outputs."""
        if (attempt := self._pool.attempts.get(node.name)) is None:
            return False
        if state := self._pool.state(attempt):
            self._running[node] = state
            if attempt.inputs == node.inputs():
                self._progress.note("adopted", node.name, state)
            else:
                self._progress.note(
                    "stopping", node.name, "its inputs changed since it was started"
                )
                self._outdated.add(node)
                self._pool.executor(attempt).stop(attempt, signal.SIGTERM)
            return True
        usable = (
            attempt.status() == 0
            and attempt.outputs_untouched()
            and not _output_problem(node, attempt)
        )
        if usable:
            self._record(node, attempt, "it ended earlier")
        else:
            self._pool.forget(node.name)
        return usable

    def _skip_restore_or_queue(self, node: Node) -> None:
        if not node.is_stale():
            self._progress.finish(node.name, StageStatus.UP_TO_DATE)
        elif not node.commands():
            self._recorder.record(node)
            self._progress.finish(node.name, StageStatus.DONE, "recorded as it is")
        elif node.find_cached():
            node.restore()
            self._recorder.record(node)
            self._progress.finish(node.name, StageStatus.RESTORED)
            self._progress.print_result(stale.table_text(node))
        else:
            self._ready[node] = stale.devices_needed(stale.planned_stage(node))

    def _start_what_fits(self) -> None:
        resources, taken, full = self._pool.resources, self._pool.taken(), list[SlotGroup]()
        for node in sorted(self._ready, key=self._priority.__getitem__):
            group = resources.training if self._ready[node] else resources.light
            # Stages start in order, or one that needs several devices would never get them.
            if self.signals or group in full:
                continue
            with self._errors_fail(node):
                peak_mb = self._pool.peaks_mb.get(node.name)
                if allocation := group.allocate(self._ready[node], taken, peak_mb):
                    self._start(node, allocation)
                    for slot in allocation.slots:
                        taken[slot] += allocation.share
                else:
                    full.append(group)

    def _start(self, node: Node, allocation: Allocation) -> None:
        devices, inputs = self._ready.pop(node), node.inputs()
        node.remove_outputs()
        allocation.variables.update(node.variables())
        commands = node.commands()
        self._pool.start(node.name, commands, node.folder, allocation, devices, inputs, node.outs)
        self._running[node] = "queued" if allocation.on_slurm else "running"
        gpus = [slot for slot in allocation.slots if slot.startswith("gpu")]
        self._progress.note(self._running[node], node.name, ", ".join(gpus))

    def _poll_running(self) -> None:
        for node, shown in list(self._running.items()):
            attempt = self._pool.attempts[node.name]
            if state := self._pool.state(attempt):
                if state != shown:
                    self._running[node] = state
                    self._progress.note(state, node.name)
                continue
            del self._running[node]
            if node in self._outdated:
                self._outdated.remove(node)
                self._pool.forget(node.name)
                self._waiting.insert(0, node)
                continue
            with self._errors_fail(node):
                self._conclude(node, attempt)

    def _conclude(self, node: Node, attempt: Attempt) -> None:
        if attempt.status() == 0 and not (problem := _output_problem(node, attempt)):
            self._record(node, attempt, elapsed(attempt))
            return
        if self.signals:
            self._progress.finish(node.name, StageStatus.STOPPED)
        else:
            message = problem if attempt.status() == 0 else self._pool.failure(attempt)
            self._progress.finish(node.name, StageStatus.FAILED, f"log: {attempt.log}", message)
        self._pool.forget(node.name)

    def _record(self, node: Node, attempt: Attempt, remark: str) -> None:
        """If DVC cannot cache the outputs, the attempt is kept for the next command to adopt."""
        self._recorder.record(node, mirror=attempt.on_slurm)
        self._progress.finish(node.name, StageStatus.DONE, remark)
        self._progress.warn(attempts.logged_warnings(attempt.log))
        self._progress.print_result(attempt.stdout.read_text(encoding="utf-8", errors="replace"))
        self._pool.forget(node.name)

    def _stop_all(self, number: int) -> None:
        for node in self._priority:
            if attempt := self._pool.attempts.get(node.name):
                self._pool.executor(attempt).stop(attempt, number)

    @contextmanager
    def _errors_fail(self, node: Node) -> Iterator[None]:
        """Turn an error into this stage's failure, so that the other stages continue."""
        try:
            yield
        except (UserError, OSError) as error:
            self._ready.pop(node, None)
            self._progress.finish(node.name, StageStatus.FAILED, message=str(error))


def _output_problem(node: Node, attempt: Attempt) -> str:
    """Why a successful command's outputs cannot be recorded. Empty if they can."""
    if attempt.inputs != node.inputs():
        return "Its inputs changed while it ran."
    return next((f"It did not write {out}." for out in node.outs if not out.exists()), "")


def exit_on_signals() -> AbstractContextManager[None]:
    """Unwind the stack on a signal, so that dvc.lock is written and a preflight's job is ended."""
    return handled(STOP_SIGNALS, lambda number: sys.exit(128 + number))
