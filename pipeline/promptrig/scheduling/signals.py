"""What Ctrl-C and SIGTERM do to the coordinator."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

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
