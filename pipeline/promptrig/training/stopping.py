"""Signals that ask a run to stop: at once, or in training at the next point where it can resume."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from promptrig.errors import Stopped

# Slurm and submitit warn of a pre-emption or a time limit with one of the last two.
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# One Ctrl-C may arrive several times, from the terminal and from each process that passes it on.
ECHO_SECONDS = 1.0


@dataclass
class _Request:
    number: int | None = None
    time: float = 0.0
    deferred: bool = False


_request = _Request()


def requested() -> int | None:
    """The signal that asked for a stop, if one has."""
    return _request.number


def heeded() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in SIGNALS if number != signal.SIGHUP or not under_nohup]


@contextmanager
def on_signals() -> Iterator[None]:
    """Have the signals raise `Stopped`. For a program's main thread."""
    before = {number: signal.signal(number, _receive) for number in heeded()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _request.number = None


@contextmanager
def deferred() -> Iterator[None]:
    """The block looks at `requested` itself. Only a second Ctrl-C cuts it short."""
    _request.deferred = True
    try:
        yield
    finally:
        _request.deferred = False
    if _request.number:
        raise Stopped(_request.number)


def _receive(number: int, _: object) -> None:
    if _request.number is None:
        _request.number, _request.time = number, time.monotonic()
        if not _request.deferred:
            raise Stopped(number)
    elif number == signal.SIGINT and time.monotonic() - _request.time > ECHO_SECONDS:
        raise Stopped(number)
