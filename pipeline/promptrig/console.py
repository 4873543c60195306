"""Messages and progress. They go to standard error, which leaves standard output to results."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

SECONDS_BETWEEN_LOG_LINES = 30
# An address's user and password, and a secret in its query.
CREDENTIALS = re.compile(
    r"(?<=://)[^\s/:]*(:\S*)?@|(?<=[?&])(password|token|secret)=[^\s&'\"]*", re.I
)


def without_credentials(text: str) -> str:
    """Libraries quote a server's or a proxy's address in their errors."""
    return CREDENTIALS.sub("", text)


def say(message: str) -> None:
    # A log on a full disk, or a closed terminal, must not cost a run.
    with suppress(OSError):
        print(without_credentials(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. A terminal gets a bar with the time left; a log gets rare lines."""
    if not sys.stderr.isatty():
        yield _log_lines(label, total, done)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(label), total=total, completed=done)
        yield lambda count: bar.advance(task, count)


def _log_lines(label: str, total: int, done_before: int) -> Callable[[int], None]:
    started = shown = time.monotonic()
    done = done_before

    def advance(count: int) -> None:
        nonlocal done, shown
        done += count
        now = time.monotonic()
        if done > done_before and now - shown >= SECONDS_BETWEEN_LOG_LINES:
            shown = now
            left = timedelta(seconds=round((now - started) * (total - done) / (done - done_before)))
            say(f"{label}: {done}/{total}, {left} left")

    return advance
