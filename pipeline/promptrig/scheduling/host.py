"""Attempts that run on this host."""

import fcntl
import os
import socket
import subprocess
import sys
from contextlib import suppress

from promptrig.files import read_json, write_json
from promptrig.scheduling.attempts import Attempt


class Host:
    """A worker holds a lock from before its first instant, so no stage can be started twice."""

    def __init__(self) -> None:
        self._children: list[subprocess.Popen[bytes]] = []

    def start(self, attempt: Attempt) -> None:
        worker = [sys.executable, "-P", "-m", "promptrig.scheduling.worker", str(attempt.folder)]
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
