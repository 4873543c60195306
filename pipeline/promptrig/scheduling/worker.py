"""Runs an attempt's commands and leaves their status, whether or not a coordinator is alive."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from promptrig.scheduling.attempts import Attempt

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    """A stage's `python3` and `promptrig` are this process's, also where no venv is activated."""
    merged = {**os.environ, **variables}
    path = [str(Path(sys.executable).parent), *os.get_exec_path(merged)]
    return merged | {"PATH": os.pathsep.join(dict.fromkeys(path))}


def shell_status(code: int) -> int:
    return code if code >= 0 else 128 - code


class Worker:
    """It outlasts a stopping signal, so that the command has time to write a checkpoint."""

    def __init__(self, attempt: Attempt, forward_signals: bool) -> None:
        self.signals: list[int] = []
        self._attempt, self._forward_signals = attempt, forward_signals
        self._process: subprocess.Popen[bytes] | None = None
        for number in STOPPING:
            signal.signal(number, self._note)

    def run(self, inherited: Sequence[int] = ()) -> int:
        attempt = self._attempt
        with attempt.log.open("ab") as log, attempt.printed.open("wb") as printed:
            for command in attempt.commands:
                self._process = subprocess.Popen(
                    command,
                    cwd=attempt.working_folder,
                    env=environment(attempt.variables),
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=log,
                    pass_fds=inherited,
                )
                if self.signals:
                    self._process.send_signal(self.signals[0])
                if code := self._process.wait():
                    return shell_status(code)
        return 0

    def _note(self, number: int, _: object) -> None:
        if self._forward_signals and self._process and not self.signals:
            self._process.send_signal(number)
        self.signals.append(number)


if __name__ == "__main__":
    started = Attempt.open(Path(sys.argv[1]))
    # The coordinator signals the whole process group. The lock is held while any of it lives.
    started.end(Worker(started, forward_signals=False).run(inherited=[int(sys.argv[2])]))
