"""What a stage keeps outside its outputs, which DVC deletes before it starts the stage again.

Each run has a folder, named by its key. It holds checkpoints while the run trains, and then links
to the finished run until the whole stage has ended.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from promptrig.config.stages import Job, Stage
from promptrig.console import say
from promptrig.data.prepared import data_hash
from promptrig.environment import state_folder
from promptrig.files import (
    folder_hash,
    remove,
    remove_drafts,
    staged_folder,
    value_hash,
    write_json,
)
from promptrig.runs.folder import RunFolder
from promptrig.runs.locks import Taken, locked, sole_writer

FORMAT = 1
ABOUT = "about.json"
# DVC sets this in every experiment, in the workspace too.
EXPERIMENT_VARIABLE = "DVC_EXP_BASELINE_REV"


def checkpoints_folder() -> Path:
    return state_folder() / "checkpoints"


def lock_file(name: str) -> Path:
    return state_folder() / "locks" / name


@dataclass(frozen=True)
class RunState:
    folder: Path
    job: Job

    def finished(self) -> RunFolder | None:
        """The run, back in its place, if an earlier attempt at the stage got through it."""
        for kept in self.folder.glob(f"{self._kind}-*"):
            if kept.name == f"{self._kind}-{folder_hash(kept)}":
                _link(kept, self.job.out)
                say(f"{self.job.spec.name}: finished by an earlier attempt.")
                return RunFolder.open(self.job.out)
            say(f"Warning: The finished run kept in {kept} is damaged, and is run again.")
            remove(kept)
        return None

    def keep(self, run: RunFolder) -> None:
        checkpoints = list(self.folder.glob("checkpoint-*"))
        try:
            _link(
                run.path, self.folder / f"{self._kind}-{folder_hash(run.path)}", bool(checkpoints)
            )
        except OSError as error:
            say(f"Warning: If this stage is cut short, {run.path} is run again. {error}")
            return
        for path in checkpoints:
            remove(path)

    @property
    def _kind(self) -> str:
        return "weights" if self.job.keep_weights else "scores"


class StageState:
    def __init__(self, stage: Stage, lock: str) -> None:
        self._stage, self._lock = stage, lock
        self._folders: list[Path] = []

    @contextmanager
    def run(self, job: Job, key: str) -> Iterator[RunState]:
        remove_drafts(job.out)
        with _free_folder(key) as folder:
            self._folders.append(folder)
            about = {
                "format": FORMAT,
                "key": key,
                "job": job.model_dump(mode="json"),
                "modules": self._stage.modules,
                "code": self._stage.code,
                "data_hash": data_hash(job.data),
                "experiment": EXPERIMENT_VARIABLE in os.environ,
                "stage_lock": self._lock,
            }
            write_json(folder / ABOUT, about)
            try:
                yield RunState(folder, job)
            finally:
                if [path.name for path in folder.iterdir()] == [ABOUT]:
                    remove(folder)

    def forget(self) -> None:
        for folder in self._folders:
            with suppress(Taken), locked(lock_file(folder.name)):
                remove(folder)


@contextmanager
def stage_state(stage: Stage, receipt: Path) -> Iterator[StageState]:
    """One command at a time has a stage. What it kept is removed only if it succeeds."""
    lock = f"stage-{value_hash(str(receipt.resolve()))}"
    with sole_writer(lock_file(lock), f"the runs of {receipt.stem}"):
        remove_drafts(receipt)
        state = StageState(stage, lock)
        yield state
        state.forget()


@contextmanager
def _free_folder(key: str) -> Iterator[Path]:
    """Experiments that run side by side may have a run in common. Each then gets a folder."""
    left = sorted(path.name for path in checkpoints_folder().glob(f"{key}*"))
    with ExitStack() as stack:
        for number in count(-len(left)):
            name = left[number] if number < 0 else f"{key}-{number}" if number else key
            with suppress(Taken):
                stack.enter_context(locked(lock_file(name)))
                break
        yield checkpoints_folder() / name


def _link(source: Path, target: Path, durable: bool = False) -> None:
    with staged_folder(target, durable) as draft:
        for file in source.iterdir():
            try:
                (draft / file.name).hardlink_to(file)
            except OSError:  # Another file system, or one without links.
                shutil.copy(file, draft)
