"""Locks that name their holder, end with its process, and leave no file when they are released."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from promptrig.console import say
from promptrig.errors import KILLED_ADVICE, UserError
from promptrig.files import writing


class Taken(UserError):
    pass


@contextmanager
def locked(path: Path, what: object = "this") -> Iterator[bool]:
    """Yield whether the last holder was killed. Raises `Taken`, and never waits."""
    with writing(path):
        descriptor = _acquire(path, what)
    try:
        abandoned = bool(os.read(descriptor, 1))
        # The name is a courtesy, which a full disk may refuse.
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode(), 0)
        yield abandoned
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


@contextmanager
def sole_writer(path: Path, what: object) -> Iterator[None]:
    with locked(path, what) as abandoned:
        # The kernel's kill leaves a process no last word, so the next one says it.
        if abandoned:
            say(f"The last attempt was killed. {KILLED_ADVICE}")
        yield


def is_held(path: Path) -> bool:
    try:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:  # Held, or there is no telling.
        return True
    return False


def _acquire(path: Path, what: object) -> int:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:  # The last holder has just removed the folder.
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, 200).decode(errors="replace") or "process unknown"
            os.close(descriptor)
            raise Taken(
                f"Another command is writing {what} ({holder}). Wait for it, or stop it."
            ) from None
        except OSError as error:
            say(f"Warning: Cannot lock {path}: {error.strerror}. Start no second command on it.")
        # The last holder may have removed the file since it was opened.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)
