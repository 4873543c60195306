"""The attempts under way, on this host or on Slurm."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from promptrig.environment import state_folder
from promptrig.scheduling import logs
from promptrig.scheduling.attempts import Attempt, earlier_attempts
from promptrig.scheduling.host import Host
from promptrig.scheduling.lanes import Lanes, Place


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
        return logs.failure(attempt.log, status)
