"""Hashes, JSON, and writing that never leaves half an output."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from promptrig.errors import UserError


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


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


def check_format(stored: dict[str, Any], supported: int, path: Path) -> None:
    """Refuse what a later release wrote, since this one would misread it."""
    if stored.get("format") != supported:
        raise UserError(
            f"{path} has format {stored.get('format')}, and this promptrig reads format "
            f"{supported}. Upgrade promptrig."
        )


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a name beside `path` for a file or folder, which becomes `path` only on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield draft
        if path.is_dir():
            shutil.rmtree(path)
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


@contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    with staged(path) as draft:
        draft.mkdir()
        yield draft
