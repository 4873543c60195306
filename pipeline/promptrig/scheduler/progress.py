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
SECONDS_BETWEEN_VIEWS = 1


class Outcome(StrEnum):
    DONE = "done"
    RESTORED = "restored"
    FRESH = "up to date"
    FAILED = "failed"
    SKIPPED = "skipped"
    STOPPED = "stopped"

    @property
    def is_good(self) -> bool:
        return self in (Outcome.DONE, Outcome.RESTORED, Outcome.FRESH)


def elapsed(attempt: Attempt) -> str:
    return str(timedelta(seconds=round(time.time() - attempt.started)))


class Board:
    def __init__(self, names: Sequence[str]) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._names = names
        self._live: Live | None = None
        self._viewed = 0.0
        self._warned: set[str] = set()

    @contextmanager
    def shown(self) -> Iterator[None]:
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
        line = Text.assemble((f"{word:<9}", COLOURS.get(word, "")), name, remark and f" ({remark})")
        line.append(message and "\n" + indent(message, "    "))
        if self._live:
            self._live.console.print(line, soft_wrap=True)
        else:
            say(line.plain)

    def settle(self, name: str, outcome: Outcome, remark: str = "", message: str = "") -> None:
        self.outcomes[name] = outcome
        if outcome != Outcome.FRESH:
            self.note(outcome, name, remark, message)

    def warn(self, warnings: Sequence[str]) -> None:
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

    def view(self, running: Sequence[tuple[Attempt, str]]) -> None:
        if not self._live or time.monotonic() - self._viewed < SECONDS_BETWEEN_VIEWS:
            return
        self._viewed = time.monotonic()
        columns = [Column(no_wrap=True, ratio=ratio) for ratio in (None, None, None, 1)]
        table = Table.grid(*columns, padding=(0, 2), expand=True)
        for attempt, state in running[: max(self._live.console.height - 3, 1)]:
            latest = "".join(attempts.last_lines(attempt.log)[-1:])
            table.add_row(*map(Text, (state, attempt.name, elapsed(attempt), latest)))
        self._live.update(Group(table, Text(self.summary(len(running)), "bold")), refresh=True)

    @property
    def all_good(self) -> bool:
        return all(outcome.is_good for outcome in self.outcomes.values())

    def summary(self, running: int = 0) -> str:
        counts = Counter[str](self.outcomes.values())
        counts.update({"under way": running, "left": len(self._names) - counts.total() - running})
        order = ("under way", *Outcome, "left")
        return ", ".join(f"{counts[word]} {word}" for word in order if counts[word] > 0) + "."
