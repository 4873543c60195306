"""Mend what a signal leaves of the files that DVC rewrites in place. Hold DVC's lock meanwhile."""

import json
from pathlib import Path

from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException
from ruamel.yaml import YAML, YAMLError

from promptrig.console import say
from promptrig.environment import git, state_folder
from promptrig.errors import UserError
from promptrig.files import write_text

LOCK = "dvc.lock"
CONFLICT_MARKER = "\n<<<<<<< "


def mend_rwlock(path: Path) -> None:
    """DVC's list of the paths that commands are using, which says nothing once it is cut short."""
    try:
        json.loads(path.read_bytes())
    except FileNotFoundError:
        pass
    except ValueError:
        path.unlink()
        say(f"Warning: Removed {path}, which an interrupted DVC left incomplete.")


def mend_lock(root: Path) -> None:
    """Go back to the committed dvc.lock, or to none. DVC's run cache has the finished stages."""
    if not (path := root / LOCK).exists():
        return
    if _is_whole(text := path.read_text(encoding="utf-8", errors="replace")):
        return
    if CONFLICT_MARKER in f"\n{text}":
        raise UserError(
            f"{path} has a merge conflict. Keep one side, as with `git checkout --ours {LOCK}`."
        )
    write_text(kept := state_folder() / f"{LOCK}.damaged", text)
    if has_commit := _is_whole(committed := git("show", f"HEAD:./{LOCK}", cwd=root)):
        write_text(path, committed)
    else:
        path.unlink()
    say(
        f"Warning: {path} was incomplete, as after a signal while DVC wrote it. It is moved to "
        f"{kept}{', and the committed one is back' if has_commit else ''}. DVC restores the "
        "finished stages from its cache."
    )


def _is_whole(text: str) -> bool:
    try:
        Lockfile.validate(YAML(typ="safe").load(text) or {})
    except (YAMLError, DvcException):
        return False
    # A file that ends in the middle of a hash is still valid.
    return text.endswith("\n")
