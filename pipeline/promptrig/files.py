"""Hashes, JSON, and writing that never leaves half an output."""

import errno
import hashlib
import json
import os
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from promptrig.errors import DiskFull, UserError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
DRAFT = re.compile(r"\.(?P<name>.+)\.(?:new|old)-(?P<process>\d+)@(?P<host>.*)\.partial")
SCRATCH = re.compile(r"promptrig-(?P<process>\d+)@(?P<host>.*)-\w+\.scratch")
# A file system's clock is coarse, so a newer file may change again and keep its timestamps.
SETTLED_SECONDS = 2

_hashes: dict[tuple[int, ...], str] = {}


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def cached_hash(path: Path) -> str:
    """`file_hash` for weights and the like. It reads a file again only if that has changed."""
    stat = path.stat()
    if time.time() - stat.st_ctime < SETTLED_SECONDS:
        return file_hash(path)
    version = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    if version not in _hashes:
        _hashes[version] = file_hash(path)
    return _hashes[version]


def folder_hash(folder: Path) -> str:
    """The hash of the files directly in a folder, hidden ones aside."""
    files = (path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    return value_hash({path.name: file_hash(path) for path in files})


def value_hash(value: Any) -> str:
    """The SHA-256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def read_jsonl(path: Path) -> Iterator[Any]:
    with path.open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    with staged(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        stream.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def share_like(ordinary: Path, weights: Iterable[Path]) -> None:
    """safetensors writes for the owner alone, which would lock a team out of a shared folder."""
    for path in weights:
        shutil.copymode(ordinary, path)


def check_format(
    stored: dict[str, Any], supported: int, path: Path, earlier: Iterable[int] = ()
) -> None:
    """Refuse what a later release wrote, since this one would misread it."""
    if stored.get("format") not in (supported, *earlier):
        raise UserError(
            f"{path} has format {stored.get('format')}, and this promptrig reads format "
            f"{supported}. Upgrade promptrig."
        )


@contextmanager
def staged(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a name beside `path` for a file or folder, which becomes `path` only on success.

    What is `durable` has reached the disk by then, and so outlasts a power cut.
    """
    draft, replaced = _draft(path, "new"), _draft(path, "old")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            remove(draft)
            yield draft
            if durable:
                for written in (*draft.rglob("*"), draft):
                    sync(written)
            # Removed in its place, a folder would for a while look finished and not be.
            if path.is_dir():
                remove(replaced)
                path.replace(replaced)
            draft.replace(path)
            if durable:
                sync(path.parent)
        finally:
            remove(draft)
            remove(replaced)


@contextmanager
def staged_folder(path: Path, durable: bool = False) -> Iterator[Path]:
    with staged(path, durable) as draft:
        draft.mkdir()
        yield draft


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. Its name tells `promptrig clean` whether its process still lives."""
    with tempfile.TemporaryDirectory(".scratch", f"promptrig-{_process()}-") as folder:
        yield Path(folder)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Tell of a full disk in one way. Libraries in Rust and C++ only quote the system's words."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) and not isinstance(error, DiskFull):
            raise
        for number in NO_ROOM:
            if getattr(error, "errno", None) == number or os.strerror(number) in str(error):
                raise DiskFull(f"Cannot write {path}: {os.strerror(number)}.") from error
        raise


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot do it for a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """What killed processes left of `path`. For a caller who knows that no other is writing it."""
    for draft in path.parent.glob(".*.partial"):
        if (found := DRAFT.fullmatch(draft.name)) and found["name"] == path.name:
            remove(draft)


def _draft(path: Path, age: str) -> Path:
    return path.with_name(f".{path.name}.{age}-{_process()}.partial")


def _process() -> str:
    # With the host, since the nodes of a cluster share folders and not process ids.
    return f"{os.getpid()}@{socket.gethostname()}"
