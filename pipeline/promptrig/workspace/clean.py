"""What `promptrig clean` finds. It looks at no result, and leaves whatever it is unsure of."""

import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from promptrig.config.validate import read_params
from promptrig.console import say
from promptrig.data.prepared import data_hash
from promptrig.environment import project_root, state_folder
from promptrig.errors import UserError
from promptrig.files import DRAFT, read_json, remove
from promptrig.fingerprint import is_current
from promptrig.plan.build import draw_up
from promptrig.runs.workdir import (
    ABOUT,
    FORMAT,
    Taken,
    checkpoints_folder,
    is_held,
    lock_file,
    locked,
)
from promptrig.schema import Job
from promptrig.specs import RunSpec

# Another host's processes cannot be seen, so its drafts are judged by their age.
QUIET_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Leftover:
    path: Path
    removable: bool
    reason: str

    @property
    def size(self) -> int:
        """What removing it frees. A file that is linked elsewhere too frees nothing."""
        return sum(file.st_size for file in _files(self.path) if file.st_nlink == 1)

    def remove(self) -> None:
        if self.path.parent != checkpoints_folder():
            remove(self.path)
            return
        with suppress(Taken), locked(lock_file(self.path.name)):
            remove(self.path)


class Survey:
    def leftovers(self) -> list[Leftover]:
        runs = [self._unfinished_run(folder) for folder in sorted(checkpoints_folder().glob("*"))]
        return [*runs, *_encoder_cache(), *_drafts()]

    def _unfinished_run(self, folder: Path) -> Leftover:
        if is_held(lock_file(folder.name)):
            return Leftover(folder, False, "it is running")
        try:
            about = read_json(folder / ABOUT)
        except (OSError, ValueError):
            empty = not any(_files(folder))
            return Leftover(folder, empty, "it is empty" if empty else f"its {ABOUT} is unreadable")
        if about.get("format") != FORMAT:
            return Leftover(folder, False, "another release of promptrig wrote it")
        job = Job.model_validate(about["job"])
        name = f"{job.spec.name} ({job.spec.profile})"
        if is_held(lock_file(about["stage_lock"])):
            return Leftover(folder, False, f"{name}: its stage is running")
        # An experiment has its own settings and code, which the workspace does not show.
        if about["experiment"]:
            return Leftover(folder, False, f"{name}: an experiment can go on from it")
        if change := self._change(job, about):
            return Leftover(folder, True, f"{name}: its {change} changed")
        return Leftover(folder, False, f"{name}: its stage can go on from it")

    def _change(self, job: Job, about: dict[str, Any]) -> str | None:
        # Version 0.1.0 listed modules instead, and its code is not today's.
        if not is_current(about.get("uses", ()), about["code"]):
            return "code"
        with suppress(OSError):
            if data_hash(project_root() / job.data) != about["data_hash"]:
                return "data"
        return "settings" if self._planned.get(job.out, job.spec) != job.spec else None

    @cached_property
    def _planned(self) -> dict[Path, RunSpec]:
        """By folder, which differs between profiles."""
        file = project_root() / "params.yaml"
        try:
            draft = draw_up(file, papers=read_params(file)[0].profile != "own")
        except UserError:
            say(f"{file} gives no plan, so no run is taken to have changed its settings.")
            return {}
        return {job.out: job.spec for job in draft.jobs}


def _encoder_cache() -> Iterator[Leftover]:
    folder = state_folder() / "encoder_cache"
    if any(_files(folder)):
        if any(map(is_held, lock_file("").glob("*"))):
            yield Leftover(folder, False, "a running stage may be using these encoder outputs")
        else:
            yield Leftover(folder, True, "encoder outputs, computed again when they are needed")


def _drafts() -> Iterator[Leftover]:
    places = (project_root() / "results", state_folder() / "downloads")
    found = sorted(path for place in places for path in place.rglob(".*.partial"))
    for path in found:
        if (name := DRAFT.fullmatch(path.name)) and not any(p in found for p in path.parents):
            if name["host"] == socket.gethostname():
                dead = not psutil.pid_exists(int(name["process"]))
            else:
                written = max((file.st_mtime for file in _files(path)), default=time.time())
                dead = time.time() - written > QUIET_SECONDS
            writer = "a killed process" if dead else f"process {name['process']} on {name['host']}"
            yield Leftover(path, dead, f"a draft of {writer}")


def _files(path: Path) -> Iterator[Any]:
    for each in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):  # A running job has just removed it.
            if each.is_file():
                yield each.stat()
