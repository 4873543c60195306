"""Where a command may write a folder without costing the user anything."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from promptrig.errors import UserError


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
