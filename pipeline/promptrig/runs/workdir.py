"""Where an unfinished run is kept, and the locks that give it one writer.

DVC deletes a stage's outputs before it starts the stage again. So each run has a folder outside
them, which holds its checkpoints, and then links to the finished run until the stage has ended.
`promptrig train` keeps the same beside its output folder.
"""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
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
from promptrig.runs.folder import RunFolder, holds_only_a_run
from promptrig.schema import Job, Stage


class Taken(UserError):
    pass


@contextmanager
def locked(path: Path, what: object = "this") -> Iterator[bool]:
    """Yield whether the last holder was killed. Raises `Taken`, and never waits."""
    with writing(path):
        descriptor = _acquire(path, what)
    try:
        abandoned = bool(os.read(descriptor, 1))
        # The name is a courtesy, which a full disk may refuse.
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode(), 0)
        yield abandoned
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


@contextmanager
def sole_writer(path: Path, what: object) -> Iterator[None]:
    with locked(path, what) as abandoned:
        # The kernel's kill leaves a process no last word, so the next one says it.
        if abandoned:
            say(f"The last attempt was killed. {KILLED_ADVICE}")
        yield


def is_held(path: Path) -> bool:
    try:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:  # Held, or there is no telling.
        return True
    return False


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
            raise Taken(
                f"Another command is writing {what} ({holder}). Wait for it, or stop it."
            ) from None
        except OSError as error:
            say(f"Warning: Cannot lock {path}: {error.strerror}. Start no second command on it.")
        # The last holder may have removed the file since it was opened.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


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
                "uses": self._stage.uses,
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


LOCK = "lock"


@dataclass(frozen=True)
class Workdir:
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
def workdir(out: Path) -> Iterator[Workdir]:
    """One command at a time has it."""
    place = Workdir(out)
    try:
        with sole_writer(place.folder / LOCK, out):
            remove_drafts(out)
            yield place
    finally:
        for folder in (*place.folder.glob("*"), place.folder):
            with suppress(OSError):  # It holds something.
                folder.rmdir()
