"""Where `promptrig train` keeps an unfinished run: beside its folder, in or out of a project."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.files import remove, remove_drafts, staged
from promptrig.runs.destination import destination
from promptrig.runs.folder import RunFolder, holds_only_a_run
from promptrig.runs.locks import sole_writer

LOCK = "lock"


@dataclass(frozen=True)
class Workplace:
    out: Path

    @property
    def folder(self) -> Path:
        return self.out.with_name(f".{self.out.name}.unfinished")

    @property
    def run(self) -> Path:
        return self.folder / "run"

    def checkpoints(self, key: str) -> Path:
        keys = {path.parent.name for path in self.folder.glob("*/checkpoint-*")}
        if keys and key not in keys:
            say("An unfinished run here had other settings, data or code. This one starts afresh.")
        return self.folder / key

    def deliver(self, run: RunFolder) -> RunFolder:
        try:
            # Again, since files may have come there while it trained.
            destination(self.out, holds_only_a_run)
        except UserError as error:
            raise UserError(f"{error} The finished run is in {run.path}.") from None
        with staged(self.out) as draft:
            run.path.replace(draft)
        for path in self.folder.iterdir():
            if path.name != LOCK:
                remove(path)
        return RunFolder(self.out, run.record)


@contextmanager
def workplace(out: Path) -> Iterator[Workplace]:
    """One command at a time has it."""
    place = Workplace(out)
    try:
        with sole_writer(place.folder / LOCK, out):
            remove_drafts(out)
            yield place
    finally:
        for folder in (*place.folder.glob("*"), place.folder):
            with suppress(OSError):  # It holds something.
                folder.rmdir()
