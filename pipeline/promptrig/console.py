"""Messages and progress. They go to standard error, which leaves standard output to results."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

SECONDS_BETWEEN_LOG_LINES = 30


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. A terminal gets a bar with the time left; a log gets rare lines."""
    if not sys.stderr.isatty():
        yield _log_lines(label, total)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(label), total=total)
        yield lambda count: bar.advance(task, count)


def _log_lines(label: str, total: int) -> Callable[[int], None]:
    started = shown = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, shown
        done += count
        now = time.monotonic()
        if done and now - shown >= SECONDS_BETWEEN_LOG_LINES:
            shown = now
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            say(f"{label}: {done}/{total}, {left} left")

    return advance
