"""Starts each stale stage when its inputs are ready, and records it in DVC when it ends."""

import signal
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from promptrig.console import say
from promptrig.environment import state_folder
from promptrig.errors import UserError
from promptrig.scheduler import attempts, stale
from promptrig.scheduler.attempts import Attempt, earlier_attempts
from promptrig.scheduler.dvc_adapter import Ledger, Node
from promptrig.scheduler.local import Host
from promptrig.scheduler.progress import Board, Outcome, elapsed
from promptrig.scheduler.resources import Lane, Lanes, Place

STOPPING = (signal.SIGINT, signal.SIGTERM)


def noted(numbers: list[int]) -> AbstractContextManager[None]:
    """They only join the list, so that nothing is cut off while DVC records a stage."""
    return _handled(numbers.append)


def exiting() -> AbstractContextManager[None]:
    """They unwind the stack, so that dvc.lock is still written and a preflight's job ended."""
    return _handled(lambda number: sys.exit(128 + number))


@contextmanager
def _handled(handle: Callable[[int], None]) -> Iterator[None]:
    before = {each: signal.signal(each, lambda number, _: handle(number)) for each in STOPPING}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Runner(Protocol):
    def start(self, attempt: Attempt) -> None: ...
    def state(self, attempt: Attempt) -> str | None: ...
    def stop(self, attempt: Attempt, number: int) -> None: ...
    def loss(self, attempt: Attempt) -> str: ...


class Pool:
    """`attempts` begins with those of an earlier coordinator, which may still hold their slots."""

    def __init__(self, lanes: Lanes, slurm: Runner) -> None:
        self.lanes, self._host, self._slurm = lanes, Host(), slurm
        self.attempts = earlier_attempts()

    def runner(self, attempt: Attempt) -> Runner:
        return self._slurm if attempt.on_slurm else self._host

    def state(self, attempt: Attempt) -> str | None:
        """A word or two for the user, and None once it has ended."""
        return self.runner(attempt).state(attempt)

    def taken(self) -> set[str]:
        return {slot for each in self.attempts.values() if self.state(each) for slot in each.slots}

    def start(
        self,
        name: str,
        commands: list[list[str]],
        folder: Path,
        place: Place,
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
            variables=place.variables,
            inputs=inputs,
            outputs=list(map(str, outputs)),
            on_slurm=place.on_slurm,
            slots=place.slots,
            devices=devices,
            started=time.time(),
        )
        # Saved first, so that whatever runs can be found.
        attempt.save()
        self.runner(attempt).start(attempt)
        self.attempts[name] = attempt
        return attempt

    def forget(self, name: str) -> None:
        self.attempts.pop(name).discard()

    def failure(self, attempt: Attempt) -> str:
        status = attempt.status()
        if status is None:
            return self.runner(attempt).loss(attempt)
        return attempts.failure(attempt.log, status)


SECONDS_BETWEEN_LOOKS = 0.1


class Coordinator:
    def __init__(self, pool: Pool, ledger: Ledger, board: Board) -> None:
        self.signals: list[int] = []
        self._pool, self._ledger, self._board = pool, ledger, board
        self._waiting: list[Node] = []
        # Each with the devices that it needs.
        self._ready: dict[Node, int] = {}
        self._running: dict[Node, str] = {}
        self._outdated: set[Node] = set()
        self._rank: dict[Node, tuple[bool, int]] = {}

    def build(self, nodes: Sequence[Node]) -> None:
        """`nodes` come after what they need, and the earlier are the more urgent."""
        self._waiting = [node for node in nodes if node.name not in self._board.outcomes]
        self._rank = {node: (not stale.is_table(node), n) for n, node in enumerate(nodes)}
        passed_on = False
        with noted(self.signals), self._board.shown():
            while self._running or (not self.signals and (self._waiting or self._ready)):
                if self.signals and not passed_on:
                    say("Stopping. The stages write their checkpoints. Ctrl-C again kills them.")
                    self._stop_all(signal.SIGTERM)
                    passed_on = True
                elif signal.SIGINT in self.signals[1:]:
                    self._stop_all(signal.SIGKILL)
                    return
                self._collect()
                self._decide()
                self._start_what_fits()
                self._ledger.write_if_due()
                attempts = self._pool.attempts
                self._board.view([(attempts[n.name], state) for n, state in self._running.items()])
                time.sleep(SECONDS_BETWEEN_LOOKS)

    def _decide(self) -> None:
        outcomes = self._board.outcomes
        for node in list(self._waiting):
            if self.signals or not all(name in outcomes for name in node.needs):
                continue
            self._waiting.remove(node)
            if lacking := [name for name in node.needs if not outcomes[name].is_good]:
                self._board.settle(node.name, Outcome.SKIPPED, f"needs {lacking[0]}")
                continue
            with self._failing(node):
                if not self._adopt(node):
                    self._examine(node)

    def _adopt(self, node: Node) -> bool:
        """Take over what a coordinator that was killed left running, or finished unrecorded."""
        if (attempt := self._pool.attempts.get(node.name)) is None:
            return False
        if state := self._pool.state(attempt):
            self._running[node] = state
            if attempt.inputs == node.inputs():
                self._board.note("adopted", node.name, state)
            else:
                self._board.note("stopping", node.name, "its inputs changed since it was started")
                self._outdated.add(node)
                self._pool.runner(attempt).stop(attempt, signal.SIGTERM)
            return True
        usable = attempt.status() == 0 and attempt.outputs_untouched() and not _flaw(node, attempt)
        if usable:
            self._record(node, attempt, "it ended earlier")
        else:
            self._pool.forget(node.name)
        return usable

    def _examine(self, node: Node) -> None:
        if not node.is_stale():
            self._board.settle(node.name, Outcome.FRESH)
        elif not node.commands():
            self._ledger.record(node)
            self._board.settle(node.name, Outcome.DONE, "recorded as it is")
        elif node.find_cached():
            node.restore()
            self._ledger.record(node)
            self._board.settle(node.name, Outcome.RESTORED)
            self._board.print_result(stale.table_text(node))
        else:
            self._ready[node] = stale.devices_needed(stale.planned_stage(node))

    def _start_what_fits(self) -> None:
        lanes, taken, full = self._pool.lanes, self._pool.taken(), list[Lane]()
        for node in sorted(self._ready, key=self._rank.__getitem__):
            lane = lanes.training if self._ready[node] else lanes.light
            # No overtaking, or a stage that needs several devices would never get them.
            if self.signals or lane in full:
                continue
            with self._failing(node):
                if place := lane.place(self._ready[node], taken):
                    self._start(node, place)
                    taken.update(place.slots)
                else:
                    full.append(lane)

    def _start(self, node: Node, place: Place) -> None:
        devices, inputs = self._ready.pop(node), node.inputs()
        node.remove_outputs()
        place.variables.update(node.variables())
        commands = node.commands()
        self._pool.start(node.name, commands, node.folder, place, devices, inputs, node.outs)
        self._running[node] = "queued" if place.on_slurm else "running"
        gpus = [slot for slot in place.slots if slot.startswith("gpu")]
        self._board.note(self._running[node], node.name, ", ".join(gpus))

    def _collect(self) -> None:
        for node, shown in list(self._running.items()):
            attempt = self._pool.attempts[node.name]
            if state := self._pool.state(attempt):
                if state != shown:
                    self._running[node] = state
                    self._board.note(state, node.name)
                continue
            del self._running[node]
            if node in self._outdated:
                self._outdated.remove(node)
                self._pool.forget(node.name)
                self._waiting.insert(0, node)
                continue
            with self._failing(node):
                self._conclude(node, attempt)

    def _conclude(self, node: Node, attempt: Attempt) -> None:
        if attempt.status() == 0 and not (flaw := _flaw(node, attempt)):
            self._record(node, attempt, elapsed(attempt))
            return
        if self.signals:
            self._board.settle(node.name, Outcome.STOPPED)
        else:
            message = flaw if attempt.status() == 0 else self._pool.failure(attempt)
            self._board.settle(node.name, Outcome.FAILED, f"log: {attempt.log}", message)
        self._pool.forget(node.name)

    def _record(self, node: Node, attempt: Attempt, remark: str) -> None:
        """If the cache cannot take the outputs, the attempt stays, for the next command."""
        self._ledger.record(node, mirror=attempt.on_slurm)
        self._board.settle(node.name, Outcome.DONE, remark)
        self._board.warn(attempts.logged_warnings(attempt.log))
        self._board.print_result(attempt.printed.read_text(encoding="utf-8", errors="replace"))
        self._pool.forget(node.name)

    def _stop_all(self, number: int) -> None:
        for node in self._rank:
            if attempt := self._pool.attempts.get(node.name):
                self._pool.runner(attempt).stop(attempt, number)

    @contextmanager
    def _failing(self, node: Node) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            self._ready.pop(node, None)
            self._board.settle(node.name, Outcome.FAILED, message=str(error))


def _flaw(node: Node, attempt: Attempt) -> str:
    """Why the outputs of a command that succeeded cannot be recorded, if there is a reason."""
    if attempt.inputs != node.inputs():
        return "Its inputs changed while it ran."
    return next((f"It did not write {out}." for out in node.outs if not out.exists()), "")
