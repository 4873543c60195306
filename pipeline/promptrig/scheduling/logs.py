"""What a stage's log and exit status mean to the user."""

import re
import signal
from pathlib import Path

LINES_OF_A_CRASH = 12
LAST_BYTES = 1 << 16
# A terminal would obey these, and a stage may print any text of the user's.
CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def last_lines(log: Path) -> list[str]:
    try:
        with log.open("rb") as stream:
            stream.seek(max(log.stat().st_size - LAST_BYTES, 0))
            text = stream.read().decode(errors="replace")
    except FileNotFoundError:
        return []
    return [CONTROL.sub("", line) for line in text.splitlines() if line.strip()]


def warnings(log: Path) -> list[str]:
    return [line for line in last_lines(log) if line.startswith("Warning: ")]


def failure(log: Path, status: int) -> str:
    """The stage's own message or, without one, the end of its log and how it ended."""
    lines = last_lines(log)
    if starts := [number for number, line in enumerate(lines) if line.startswith("Error: ")]:
        return "\n".join(lines[starts[-1] :])
    ending = f"It ended with status {status}."
    if status == 128 + signal.SIGKILL:
        ending = "It was killed. If memory ran out, run fewer at once or lower micro_batch_size."
    return "\n".join([*lines[-LINES_OF_A_CRASH:], ending])
