"""An attempt is one execution of a stage's command, and is kept in files.

The files let it outlive the coordinator that started it, so that the next one can adopt it.
Every worker imports this module, which therefore imports nothing heavy.
"""

import re
import shutil
import signal
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from promptrig.environment import state_folder
from promptrig.files import read_json, value_hash, write_json

CRASH_LINES = 12
MAX_TAIL_BYTES = 1 << 16
# A terminal would interpret these, and a stage may print any of the user's text.
CONTROL_CHARACTERS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Attempt:
    """Its fields are stored in attempt.json, and its exit status in result.json."""

    name: str
    # A unique id.
    token: str
    state_folder: str
    commands: list[list[str]]
    working_folder: str
    # Only the variables added for this command, since the inherited ones may hold secrets.
    variables: dict[str, str]
    # The hash of what the command reads, and the paths that it writes.
    inputs: str
    outputs: list[str]
    on_slurm: bool
    slots: list[str]
    devices: int
    started: float
    # Of each slot.
    share: float = 1.0

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(**read_json(folder / "attempt.json"))

    @property
    def folder(self) -> Path:
        return Path(self.state_folder, "attempts", self.token)

    @property
    def log(self) -> Path:
        return Path(self.state_folder, "logs", f"{quote(self.name, safe='@')}.log")

    @property
    def stdout(self) -> Path:
        """The file that holds the command's standard output."""
        return self.folder / "printed"

    def save(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.write_bytes(b"")
        write_json(self.folder / "attempt.json", asdict(self))

    def discard(self) -> None:
        (self.folder / "attempt.json").unlink(missing_ok=True)
        # A job that is just ending may still write here.
        shutil.rmtree(self.folder, ignore_errors=True)

    def end(self, status: int) -> None:
        write_json(self.folder / "result.json", {"status": status, "outputs": self._output_stamp()})

    def status(self) -> int | None:
        """The command's exit status. None if it is still running, or died without writing one."""
        try:
            return int(read_json(self.folder / "result.json")["status"])
        except (FileNotFoundError, ValueError):
            return None

    def outputs_untouched(self) -> bool:
        """`dvc checkout` or `dvc repro` may have replaced the outputs since the command ended."""
        return bool(read_json(self.folder / "result.json")["outputs"] == self._output_stamp())

    def _output_stamp(self) -> str:
        paths = (path for out in map(Path, self.outputs) for path in (out, *out.rglob("*")))
        files = {str(path): path.stat() for path in paths if path.is_file()}
        return value_hash({name: (file.st_size, file.st_mtime_ns) for name, file in files.items()})


def earlier_attempts() -> dict[str, Attempt]:
    """The attempts that a killed coordinator left behind, by stage name."""
    found = {}
    for folder in sorted(_attempts_folder().glob("*")):
        try:
            attempt = Attempt.open(folder)
        except (OSError, ValueError, TypeError):
            attempt = None
        # Otherwise it was only partly written, or was copied here with the project.
        if attempt and attempt.folder.resolve() == folder.resolve():
            found[attempt.name] = attempt
        else:
            shutil.rmtree(folder, ignore_errors=True)
    return found


def failure(log: Path, status: int) -> str:
    """The stage's own error message or, without one, the end of its log and its exit status."""
    lines = last_lines(log)
    if starts := [number for number, line in enumerate(lines) if line.startswith("Error: ")]:
        return "\n".join(lines[starts[-1] :])
    ending = f"It ended with status {status}."
    if status == 128 + signal.SIGKILL:
        ending = "It was killed. If memory ran out, run fewer at once or lower micro_batch_size."
    return "\n".join([*lines[-CRASH_LINES:], ending])


def logged_warnings(log: Path) -> list[str]:
    return [line for line in last_lines(log) if line.startswith("Warning: ")]


def last_lines(log: Path) -> list[str]:
    """The non-empty lines at the end of a log, without control characters."""
    try:
        with log.open("rb") as stream:
            stream.seek(max(log.stat().st_size - MAX_TAIL_BYTES, 0))
            text = stream.read().decode(errors="replace")
    except FileNotFoundError:
        return []
    return [CONTROL_CHARACTERS.sub("", line) for line in text.splitlines() if line.strip()]


def _attempts_folder() -> Path:
    return state_folder() / "attempts"
