"""Signals that ask a run to stop: at once, or in training at the next point where it can resume."""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from promptrig.errors import Stopped

# Slurm and submitit warn of a pre-emption or a time limit with one of the last two.
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# One Ctrl-C may arrive several times, from the terminal and from each process that passes it on.
ECHO_SECONDS = 1.0
RETRY_SECONDS = 0.05


@dataclass
class _Request:
    number: int | None = None
    time: float = 0.0
    deferred: bool = False
    interrupted: bool = False


_request = _Request()


def requested() -> int | None:
    """The signal that asked for a stop, if one has."""
    return _request.number


def heeded() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in SIGNALS if number != signal.SIGHUP or not under_nohup]


@contextmanager
def handled(numbers: Iterable[int], handle: Callable[[int], None]) -> Iterator[None]:
    """Every handler of signals is installed here. For a program's main thread."""
    before = {each: signal.signal(each, lambda number, _: handle(number)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def on_signals() -> Iterator[None]:
    """Have the signals raise `Stopped`."""
    try:
        with handled(heeded(), _receive):
            yield
    finally:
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


def _receive(number: int) -> None:
    if _request.number is None:
        _request.number, _request.time = number, time.monotonic()
        if not _request.deferred:
            raise Stopped(number)
    elif number == signal.SIGINT and time.monotonic() - _request.time > ECHO_SECONDS:
        raise Stopped(number)


@contextmanager
def interrupts_as_stops() -> Iterator[None]:
    """Raise `Stopped` after Ctrl-C, whatever error an interrupted import has made of it."""
    report = sys.unraisablehook

    def repeat(lost: Any) -> None:
        # Python drops an exception that comes in a destructor, and the command would go on.
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(RETRY_SECONDS, _thread.interrupt_main).start()
        elif lost.exc_type is not Stopped:  # Training still sees that request.
            report(lost)

    # A shell has its background jobs ignore Ctrl-C, and only the main thread gets signals.
    is_main = threading.current_thread() is threading.main_thread()
    if hears := is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        sys.unraisablehook = repeat
    try:
        with handled([signal.SIGINT] if hears else [], _interrupt):
            yield
    except (Exception, KeyboardInterrupt) as error:
        if stop := _stop_behind(error):
            raise stop from None
        raise
    except SystemExit as ending:
        # typer exits without a word. A server takes Ctrl-C as its ordinary end, with status 0.
        if ending.code and _request.interrupted:
            raise Stopped(signal.SIGINT) from None
        raise
    finally:
        _request.interrupted, sys.unraisablehook = False, report


def _interrupt(_: int) -> None:
    _request.interrupted = True
    raise KeyboardInterrupt


def _stop_behind(error: BaseException) -> Stopped | None:
    if _request.interrupted or isinstance(error, KeyboardInterrupt):
        return Stopped(signal.SIGINT)
    cause = error.__cause__
    return cause if cause is None or isinstance(cause, Stopped) else _stop_behind(cause)
