"""Attempts that run on this host, and the worker process that runs each one's commands."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from promptrig.files import read_json, write_json
from promptrig.scheduler.attempts import Attempt


class Host:
    """A worker holds a lock from before its first instant, so no stage can be started twice."""

    def __init__(self) -> None:
        self._children: list[subprocess.Popen[bytes]] = []

    def start(self, attempt: Attempt) -> None:
        worker = [sys.executable, "-P", "-m", "promptrig.scheduler.local", str(attempt.folder)]
        with (attempt.folder / "alive").open("w") as lock, attempt.log.open("ab") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            child = subprocess.Popen(
                [*worker, str(lock.fileno())],
                pass_fds=[lock.fileno()],
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._children = [*(each for each in self._children if each.poll() is None), child]
        write_json(attempt.folder / "process.json", [socket.gethostname(), child.pid])

    def state(self, attempt: Attempt) -> str | None:
        """None once it has ended."""
        if attempt.status() == 0:
            return None
        with (attempt.folder / "alive").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return "running"
        return None

    def stop(self, attempt: Attempt, number: int) -> None:
        with suppress(FileNotFoundError, ProcessLookupError):
            host, group = read_json(attempt.folder / "process.json")
            if host == socket.gethostname() and self.state(attempt):
                os.killpg(group, number)

    def loss(self, attempt: Attempt) -> str:
        """Why it ended without a status."""
        return "It was killed."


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
