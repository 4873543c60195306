"""Ctrl-C at any moment of a command gives one message. This imports nothing slow."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from promptrig.errors import Stopped

RETRY_SECONDS = 0.05

_interrupted = threading.Event()


@contextmanager
def interrupts_as_stops() -> Iterator[None]:
    """Raise `Stopped` after Ctrl-C, whatever error an interrupted import has made of it."""
    before, report = signal.getsignal(signal.SIGINT), sys.unraisablehook

    def repeat(lost: Any) -> None:
        # Python drops an exception that comes in a destructor, and the command would go on.
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(RETRY_SECONDS, _thread.interrupt_main).start()
        elif lost.exc_type is not Stopped:  # Training still sees that request.
            report(lost)

    # A shell has its background jobs ignore Ctrl-C, and only the main thread gets signals.
    is_main = threading.current_thread() is threading.main_thread()
    if handles := is_main and before is signal.default_int_handler:
        signal.signal(signal.SIGINT, _receive)
        sys.unraisablehook = repeat
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if stop := _stop_behind(error):
            raise stop from None
        raise
    except SystemExit as ending:
        # typer exits without a word. A server takes Ctrl-C as its ordinary end, with status 0.
        if ending.code and _interrupted.is_set():
            raise Stopped(signal.SIGINT) from None
        raise
    finally:
        _interrupted.clear()
        if handles:
            signal.signal(signal.SIGINT, before)
            sys.unraisablehook = report


def _receive(*_: object) -> None:
    _interrupted.set()
    raise KeyboardInterrupt


def _stop_behind(error: BaseException) -> Stopped | None:
    if _interrupted.is_set() or isinstance(error, KeyboardInterrupt):
        return Stopped(signal.SIGINT)
    cause = error.__cause__
    return cause if cause is None or isinstance(cause, Stopped) else _stop_behind(cause)
