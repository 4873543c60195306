"""Find what `promptrig clean` can remove: orphaned checkpoints, caches and partly written files.

It never lists a result, and keeps anything that it is unsure about.
"""

import os
import re
import socket
import tempfile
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
from promptrig.files import DRAFT, SCRATCH, read_json, remove
from promptrig.fingerprint import is_current
from promptrig.plan.build import draw_up
from promptrig.registry import load_project_plugins
from promptrig.runs.workdir import (
    ABOUT_FILE,
    FORMAT,
    LockHeld,
    checkpoints_folder,
    is_held,
    lock_file,
    locked,
    trials_folder,
)
from promptrig.schema import Job
from promptrig.specs import NOT_OF_CHECKPOINTS, OF_SCORING, RunSpec

# Another host's processes cannot be seen, so its drafts are judged by their age.
MAX_DRAFT_AGE_SECONDS = 7 * 24 * 3600
# As tempfile names it.
NEW_STORE = re.compile(r"\.mlflow-[a-z0-9_]{8}")


@dataclass(frozen=True)
class Item:
    """A file or folder, with the reason to remove it or to keep it."""

    path: Path
    removable: bool
    reason: str

    @property
    def size(self) -> int:
        """The bytes that removing it frees. A file with another hard link frees none."""
        return sum(file.st_size for file in _file_stats(self.path) if file.st_nlink == 1)

    def remove(self) -> None:
        if self.path.parent != checkpoints_folder():
            remove(self.path)
            return
        with suppress(LockHeld), locked(lock_file(self.path.name)):
            remove(self.path)


class Scanner:
    """It reads the plan at most once, however often it scans."""

    def __init__(self) -> None:
        self.in_project = (project_root() / "params.yaml").is_file()

    def scan(self) -> list[Item]:
        if not self.in_project:
            return list(_scratch_folders())
        runs = [self._unfinished_run(folder) for folder in sorted(checkpoints_folder().glob("*"))]
        return [*runs, *_caches(), *_drafts(), *_new_stores(), *_scratch_folders()]

    def _unfinished_run(self, folder: Path) -> Item:
        if is_held(lock_file(folder.name)):
            return Item(folder, False, "it is running")
        try:
            about = read_json(folder / ABOUT_FILE)
        except (OSError, ValueError):
            empty = not any(_file_stats(folder))
            return Item(
                folder, empty, "it is empty" if empty else f"its {ABOUT_FILE} is unreadable"
            )
        if about.get("format") != FORMAT:
            return Item(folder, False, "another release of promptrig wrote it")
        job = Job.model_validate(about["job"])
        name = f"{job.spec.name} ({job.spec.profile})"
        if is_held(lock_file(about["stage_lock"])):
            return Item(folder, False, f"{name}: its stage is running")
        # An experiment has its own settings and code, which the workspace does not show.
        if about["experiment"]:
            return Item(folder, False, f"{name}: an experiment can resume from it")
        if change := self._what_changed(job, about):
            return Item(folder, True, f"{name}: its {change} changed")
        return Item(folder, False, f"{name}: its stage can resume from it")

    def _what_changed(self, job: Job, about: dict[str, Any]) -> str | None:
        """What keeps the run from resuming: its "code", "data" or "settings", if anything."""
        load_project_plugins()
        # A folder from version 0.1.0 has no "uses", and so counts as having other code.
        if not is_current(about.get("uses", ()), about["code"]):
            return "code"
        with suppress(OSError):
            if data_hash(project_root() / job.data) != about["data_hash"]:
                return "data"
        # A search replaces some of the planned settings, so those of a searched run may differ.
        planned = job.spec if job.chosen or job.search else self._planned.get(job.out, job.spec)
        ours, theirs = (
            s.model_dump(exclude={*NOT_OF_CHECKPOINTS, *OF_SCORING}) for s in (planned, job.spec)
        )
        return "settings" if ours != theirs else None

    @cached_property
    def _planned(self) -> dict[Path, RunSpec]:
        """The planned runs by output folder, since names repeat across profiles."""
        file = project_root() / "params.yaml"
        try:
            draft = draw_up(file, papers=read_params(file)[0].profile != "own")
        except UserError:
            say(f"{file} cannot be planned, so no run counts as having changed settings.")
            return {}
        return {job.out: job.spec for job in draft.jobs}


def _caches() -> Iterator[Item]:
    caches = {
        state_folder() / "encoder_cache": "encoder outputs",
        trials_folder(): "trials",
    }
    for folder, what in caches.items():
        if not any(_file_stats(folder)):
            continue
        if any(map(is_held, lock_file("").glob("*"))):
            yield Item(folder, False, f"a running stage may be using these {what}")
        else:
            yield Item(folder, True, f"{what}, computed again when they are needed")


def _drafts() -> Iterator[Item]:
    """The temporary files and folders of `files.staged`."""
    places = (project_root() / "results", state_folder() / "downloads")
    found = sorted(path for place in places for path in place.rglob(".*.partial"))
    for place in (project_root(), state_folder()):
        found += sorted(place.glob(".*.partial"))
    for path in found:
        if (name := DRAFT.fullmatch(path.name)) and not any(p in found for p in path.parents):
            yield _of_a_process(path, name, "a draft")


def _scratch_folders() -> Iterator[Item]:
    """Those of `files.scratch_folder`, such as the prepared data of `promptrig train`."""
    for path in sorted(Path(tempfile.gettempdir()).glob("promptrig-*")):
        with suppress(FileNotFoundError):  # Its command has just ended.
            if (name := SCRATCH.fullmatch(path.name)) and path.lstat().st_uid == os.getuid():
                yield _of_a_process(path, name, "temporary files")


def _new_stores() -> Iterator[Item]:
    """MLflow's database is made in such a folder, under the store's lock."""
    for path in sorted(project_root().glob(".mlflow-*")):
        if NEW_STORE.fullmatch(path.name) and path.is_dir():
            dead = not is_held(state_folder() / "mlflow.lock")
            writer = "a killed process" if dead else "a running process"
            yield Item(path, dead, f"an unfinished MLflow store of {writer}")


def _of_a_process(path: Path, name: re.Match[str], what: str) -> Item:
    if name["host"] == socket.gethostname():
        dead = not psutil.pid_exists(int(name["process"]))
    else:
        written = max((file.st_mtime for file in _file_stats(path)), default=time.time())
        dead = time.time() - written > MAX_DRAFT_AGE_SECONDS
    writer = "a killed process" if dead else f"process {name['process']} on {name['host']}"
    return Item(path, dead, f"{what} of {writer}")


def _file_stats(path: Path) -> Iterator[os.stat_result]:
    for each in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):  # A running job has just removed it.
            if each.is_file():
                yield each.stat()
