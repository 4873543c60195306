"""Run attempts on this host. Each gets a worker process, which runs this module as a script."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from promptrig.files import read_json, write_json
from promptrig.scheduler.attempts import Attempt
from promptrig.stopping import handled

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class LocalExecutor:
    """A worker inherits a file lock at birth, so a live stage is never started a second time."""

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

    def why_no_status(self, attempt: Attempt) -> str:
        return "It was killed."


class Worker:
    """Runs an attempt's commands. It survives a stop signal, so that they can save a checkpoint."""

    def __init__(self, attempt: Attempt, forward_signals: bool) -> None:
        self.signals: list[int] = []
        self._attempt, self._forward_signals = attempt, forward_signals
        self._process: subprocess.Popen[bytes] | None = None

    def listening(self) -> AbstractContextManager[None]:
        return handled(STOP_SIGNALS, self._on_signal)

    def run(self, inherited: Sequence[int] = ()) -> int:
        """Return the exit status. The commands keep the file descriptors in `inherited` open."""
        attempt = self._attempt
        with attempt.log.open("ab") as log, attempt.stdout.open("wb") as stdout:
            for command in attempt.commands:
                self._process = subprocess.Popen(
                    command,
                    cwd=attempt.working_folder,
                    env=environment(attempt.variables),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=log,
                    pass_fds=inherited,
                )
                if self.signals:
                    self._process.send_signal(self.signals[0])
                if code := self._process.wait():
                    return shell_status(code)
        return 0

    def _on_signal(self, number: int) -> None:
        if self._forward_signals and self._process and not self.signals:
            self._process.send_signal(number)
        self.signals.append(number)


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Put this process's `python3` and `promptrig` first, even if no venv is activated."""
    merged = {**os.environ, **variables}
    path = [str(Path(sys.executable).parent), *os.get_exec_path(merged)]
    return merged | {"PATH": os.pathsep.join(dict.fromkeys(path))}


def shell_status(code: int) -> int:
    """Convert subprocess's return code to a shell's, where signal N gives 128 + N."""
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    started = Attempt.open(Path(sys.argv[1]))
    # The coordinator signals the whole process group, and the lock lasts while any member lives.
    with (worker := Worker(started, forward_signals=False)).listening():
        started.end(worker.run(inherited=[int(sys.argv[2])]))
