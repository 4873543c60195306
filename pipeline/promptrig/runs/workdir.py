"""Where an unfinished run is kept, and the locks that give it a single writer.

DVC deletes a stage's outputs before it restarts the stage. So each run has a `Workplace` outside
them, which holds its checkpoints, and then hard links to the finished run. A stage keeps it until
it has ended, a trial for good, and `promptrig train` next to its output.
"""

import fcntl
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from promptrig.console import say
from promptrig.data.prepared import data_hash
from promptrig.environment import state_folder
from promptrig.errors import KILLED_ADVICE, UserError
from promptrig.files import (
    folder_hash,
    remove,
    remove_drafts,
    staged,
    staged_folder,
    value_hash,
    write_json,
    writing,
)
from promptrig.runs.folder import RunFolder, holds_only_a_run, key_of
from promptrig.schema import Job, Stage

FORMAT = 1
ABOUT_FILE = "about.json"
# DVC sets this in every experiment, in the workspace too.
EXPERIMENT_VARIABLE = "DVC_EXP_BASELINE_REV"
LOCK_FILE = "lock"
SECONDS_BETWEEN_TRIES = 0.5
# A finished run is kept under the first name if it has its weights.
KINDS = {True: "weights", False: "scores"}


@dataclass(frozen=True)
class Workplace:
    folder: Path
    # Where the finished run goes.
    out: Path
    # A finished run that is kept here counts only if it has this key. None takes any.
    key: str | None = None

    def finished(self, weights: bool) -> RunFolder | None:
        """Restore the run to `out`, if an earlier attempt finished it."""
        for kept in self.folder.glob(f"{KINDS[weights]}-*"):
            if kept.name == f"{KINDS[weights]}-{folder_hash(kept)}":
                if self.key not in (None, key_of(kept)):  # Its memory or decoding is set otherwise.
                    continue
                link_folder(_files(kept), self.out)
                return RunFolder.open(self.out, weights=False)
            say(f"Warning: The finished run kept in {kept} is damaged, and is run again.")
            remove(kept)
        return None

    def keep(self, weights: bool) -> None:
        """Keep the finished run in place of its checkpoints, in case the work is interrupted."""
        checkpoints = list(self.folder.glob("checkpoint-*"))
        kept = self.folder / f"{KINDS[weights]}-{folder_hash(self.out)}"
        try:
            link_folder(_files(self.out), kept, bool(checkpoints))
        except OSError as error:
            say(f"Warning: If this stage is interrupted, {self.out} is run again. {error}")
            return
        for path in checkpoints:
            remove(path)


class StageState:
    """The folders of a stage's runs."""

    def __init__(self, stage: Stage, lock: str) -> None:
        self._stage, self._lock = stage, lock
        self._folders: list[Path] = []

    @contextmanager
    def run(self, job: Job, key: str) -> Iterator[Path]:
        """Lock a folder for the run, and describe the run there for `promptrig clean`."""
        remove_drafts(job.out)
        with _free_folder(key) as folder:
            self._folders.append(folder)
            about = {
                "format": FORMAT,
                "key": key,
                "job": job.model_dump(mode="json"),
                "uses": self._stage.uses,
                "code": self._stage.code,
                "data_hash": data_hash(job.data),
                "experiment": EXPERIMENT_VARIABLE in os.environ,
                "stage_lock": self._lock,
            }
            write_json(folder / ABOUT_FILE, about)
            try:
                yield folder
            finally:
                if [path.name for path in folder.glob("*")] == [ABOUT_FILE]:
                    remove(folder)

    def forget(self) -> None:
        for folder in self._folders:
            with suppress(LockHeld), locked(lock_file(folder.name)):
                remove(folder)


@contextmanager
def stage_state(stage: Stage, receipt: Path) -> Iterator[StageState]:
    """Lock a stage. Its runs' folders are removed only if it succeeds."""
    lock = f"stage-{value_hash(str(receipt.resolve()))}"
    with _sole_writer(lock_file(lock), f"the runs of {receipt.stem}"):
        remove_drafts(receipt)
        state = StageState(stage, lock)
        yield state
        state.forget()


@dataclass(frozen=True)
class Workdir:
    """The hidden folder where `promptrig train` works until the run can be moved to `out`."""

    out: Path

    @property
    def folder(self) -> Path:
        return self.out.with_name(f".{self.out.name}.unfinished")

    @property
    def run(self) -> Path:
        return self.folder / "run"

    def checkpoints(self, key: str, overwrite: bool) -> Path:
        keys = {path.parent.name for path in self.folder.glob("*/checkpoint-*")}
        if keys and key not in keys:
            other = f"An unfinished run for {self.out} has other settings, data or code."
            if not overwrite:
                raise UserError(f"{other} Name a new folder, or give --overwrite to discard it.")
            say(f"{other} This one starts afresh.")
        return self.folder / key

    def check_free(self, key: str, overwrite: bool) -> None:
        """Refuse to replace a run with another key, unless that was asked for."""
        destination(self.out, holds_only_a_run)
        if not overwrite and key_of(self.out) not in (None, key):
            raise UserError(
                f"{self.out} holds a run with other settings, data or code. Name a new folder, "
                "or give --overwrite to replace that run."
            )

    def deliver(self, run: RunFolder, overwrite: bool) -> RunFolder:
        """Move the finished run to `out`, and remove its checkpoints."""
        try:
            # Check again, since files may have appeared there during training.
            self.check_free(run.key, overwrite)
        except UserError as error:
            raise UserError(f"{error} The finished run is in {run.path}.") from None
        with staged(self.out) as draft:
            run.path.replace(draft)
        self.clear()
        return RunFolder(self.out, run.record)

    def clear(self) -> None:
        for path in self.folder.iterdir():
            if path.name != LOCK_FILE:
                remove(path)


@contextmanager
def workdir(out: Path) -> Iterator[Workdir]:
    """Lock the working folder of `out`, and remove it afterwards if it is empty."""
    work = Workdir(out)
    try:
        with _sole_writer(work.folder / LOCK_FILE, out):
            remove_drafts(out)
            yield work
    finally:
        for folder in (*work.folder.glob("*"), work.folder):
            with suppress(OSError):  # It is not empty.
                folder.rmdir()


def destination(path: Path, replaceable: Callable[[Path], bool] = lambda _: False) -> Path:
    """The absolute path of a folder that is new, empty or `replaceable`, and can be written."""
    folder = path.expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{path} is a file. Name a new folder.")
    if folder.is_dir() and any(folder.iterdir()) and not replaceable(folder):
        raise UserError(f"{path} holds other files, which would be lost. Name a new folder.")
    if folder == Path.cwd().resolve() or folder.is_mount():
        raise UserError(f"{path} is in use and cannot be replaced. Name a new folder in it.")
    nearest = next(parent for parent in folder.parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    return folder


def checkpoints_folder() -> Path:
    return state_folder() / "checkpoints"


def trials_folder() -> Path:
    return state_folder() / "trials"


@contextmanager
def shared_trial(key: str) -> Iterator[Path]:
    """Lock a trial's folder. Two searches that need one trial then train it once."""
    with ExitStack() as stack:
        while True:
            with suppress(LockHeld):
                stack.enter_context(locked(lock_file(f"trial-{key}")))
                break
            time.sleep(SECONDS_BETWEEN_TRIES)
        yield trials_folder() / key


def lock_file(name: str) -> Path:
    return state_folder() / "locks" / name


class LockHeld(UserError):
    """Another process holds the lock."""


@contextmanager
def locked(path: Path, what: object = "this") -> Iterator[bool]:
    """Hold a lock, and yield whether its last holder was killed. Never waits: raises `LockHeld`."""
    with writing(path):
        descriptor = _acquire(path, what)
    try:
        abandoned = bool(os.read(descriptor, 1))
        # The holder's name is only for messages, so a full disk is no error here.
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode(), 0)
        yield abandoned
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


def is_held(path: Path) -> bool:
    try:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:  # It is held, or the file system cannot tell.
        return True
    return False


@contextmanager
def _sole_writer(path: Path, what: object) -> Iterator[None]:
    with locked(path, what) as abandoned:
        # A killed process cannot report its own death, so the next one does.
        if abandoned:
            say(f"The last attempt was killed. {KILLED_ADVICE}")
        yield


def _acquire(path: Path, what: object) -> int:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:  # The last holder has just removed the folder.
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, 200).decode(errors="replace") or "process unknown"
            os.close(descriptor)
            raise LockHeld(
                f"Another command is writing {what} ({holder}). Wait for it, or stop it."
            ) from None
        except OSError as error:
            say(f"Warning: Cannot lock {path}: {error.strerror}. Start no second command on it.")
        # The last holder may have removed the file since it was opened.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


@contextmanager
def _free_folder(key: str) -> Iterator[Path]:
    """Lock a folder for a run key. Parallel experiments with a run in common get one each."""
    existing = sorted(path.name for path in checkpoints_folder().glob(f"{key}*"))
    with ExitStack() as stack:
        # Existing folders come first, since they may hold checkpoints.
        for name in chain(existing, [key], (f"{key}-{number}" for number in count(1))):
            with suppress(LockHeld):
                stack.enter_context(locked(lock_file(name)))
                break
        yield checkpoints_folder() / name


def _files(folder: Path) -> dict[str, Path]:
    return {file.name: file for file in folder.iterdir()}


def link_folder(files: Mapping[str, Path], target: Path, durable: bool = False) -> None:
    with staged_folder(target, durable) as draft:
        for name, file in files.items():
            try:
                (draft / name).hardlink_to(file)
            except OSError:  # Another file system, or one without links.
                shutil.copy(file, draft / name)
