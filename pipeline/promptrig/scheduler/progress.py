"""What is running, done and failed: a live view on a terminal, and plain lines in a log."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from enum import StrEnum
from textwrap import indent

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from promptrig.console import say
from promptrig.scheduler import attempts
from promptrig.scheduler.attempts import Attempt

COLOURS = {"done": "green", "restored": "green", "failed": "bold red", "skipped": "yellow"}
REFRESH_SECONDS = 1


class StageStatus(StrEnum):
    """How a stage ended."""

    DONE = "done"
    RESTORED = "restored"
    UP_TO_DATE = "up to date"
    FAILED = "failed"
    SKIPPED = "skipped"
    STOPPED = "stopped"

    @property
    def succeeded(self) -> bool:
        return self in (StageStatus.DONE, StageStatus.RESTORED, StageStatus.UP_TO_DATE)


class ProgressView:
    """Keeps the status of each stage that has ended, and reports every change to the user."""

    def __init__(self, names: Sequence[str]) -> None:
        self.statuses: dict[str, StageStatus] = {}
        self._names = names
        self._live: Live | None = None
        self._refreshed = 0.0
        self._warned: set[str] = set()

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Show the live view inside this block, if standard error is a terminal."""
        console = Console(stderr=True)
        if not (sys.stderr.isatty() and console.is_interactive):
            yield
            return
        try:
            with Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            ) as self._live:
                yield
        finally:
            self._live = None

    def note(self, word: str, name: str, remark: str = "", message: str = "") -> None:
        """Print one line about a stage, with `message` indented below it."""
        line = Text.assemble((f"{word:<9}", COLOURS.get(word, "")), name, remark and f" ({remark})")
        line.append(message and "\n" + indent(message, "    "))
        if self._live:
            self._live.console.print(line, soft_wrap=True)
        else:
            say(line.plain)

    def finish(self, name: str, status: StageStatus, remark: str = "", message: str = "") -> None:
        self.statuses[name] = status
        if status != StageStatus.UP_TO_DATE:
            self.note(status, name, remark, message)

    def warn(self, warnings: Sequence[str]) -> None:
        """Print each warning once, however many stages log it."""
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                say(warning)

    def print_result(self, text: str) -> None:
        if not text:
            return
        if self._live:
            # The view shares the screen with standard output, and would draw over it.
            self._live.update(Group(), refresh=True)
        print(text.rstrip("\n"), end="\n\n", flush=True)

    def refresh(self, running: Sequence[tuple[Attempt, str]]) -> None:
        """Redraw the live view, with each running attempt's state and last line of log."""
        if not self._live or time.monotonic() - self._refreshed < REFRESH_SECONDS:
            return
        self._refreshed = time.monotonic()
        columns = [Column(no_wrap=True, ratio=ratio) for ratio in (None, None, None, 1)]
        table = Table.grid(*columns, padding=(0, 2), expand=True)
        for attempt, state in running[: max(self._live.console.height - 3, 1)]:
            latest = "".join(attempts.last_lines(attempt.log)[-1:])
            table.add_row(*map(Text, (state, attempt.name, elapsed(attempt), latest)))
        self._live.update(Group(table, Text(self.summary(len(running)), "bold")), refresh=True)

    @property
    def all_succeeded(self) -> bool:
        return all(status.succeeded for status in self.statuses.values())

    def summary(self, running: int = 0) -> str:
        counts = Counter[str](self.statuses.values())
        counts.update({"in progress": running, "left": len(self._names) - counts.total() - running})
        order = ("in progress", *StageStatus, "left")
        return ", ".join(f"{counts[word]} {word}" for word in order if counts[word] > 0) + "."


def elapsed(attempt: Attempt) -> str:
    return str(timedelta(seconds=round(time.time() - attempt.started)))
