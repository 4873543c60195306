"""Methods, auxiliary losses and metrics by name, whether built in or from a plug-in."""

import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib import import_module, invalidate_caches
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from promptrig.environment import working_copy
from promptrig.errors import UserError, suggestion

# Plug-ins are modules of this package, so that one can import another.
PLUGINS = "plugins"
NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_]*")

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry]):
    """It runs the project's plug-ins only to list its names, or to find one that it lacks."""

    def __init__(self, kind: str, built_in: str) -> None:
        self._kind, self._built_in = kind, built_in
        self._entries: dict[str, Entry] = {}

    @property
    def loaded(self) -> dict[str, Entry]:
        import_module(self._built_in)
        return self._entries

    def add(self, name: str, entry: Entry) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise UserError(f"A {self._kind} needs a name of letters, digits and _, not {name!r}.")
        if name in self.loaded:
            raise UserError(f"There is a {self._kind} {name} already. Choose another name.")
        self._entries[name] = entry

    def named(self, name: str) -> Entry:
        if name not in self:
            raise UserError(
                f"There is no {self._kind} {name}. {suggestion(name, self)} If a plug-in adds it, "
                "work in its project, or name its folder with --plugins."
            )
        return self[name]

    def __getitem__(self, name: str) -> Entry:
        if name not in self.loaded:
            load_project_plugins()
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        load_project_plugins()
        return iter(self.loaded)

    def __len__(self) -> int:
        return len(list(iter(self)))


METHODS: Registry[Any] = Registry("method", "promptrig.methods")
LOSSES: Registry[Any] = Registry("loss", "promptrig.methods")
METRICS: Registry[Any] = Registry("metric", "promptrig.evaluation.metrics")


def plugin_folders() -> list[str]:
    """Those that have been loaded."""
    return list(getattr(sys.modules.get(PLUGINS), "__path__", ()))


def load_project_plugins() -> bool:
    """Returns whether it has any."""
    root = working_copy()
    # Whoever wrote a run's folder could have made it look like a project.
    is_project = (root / "params.yaml").is_file() and not (root / "run.json").exists()
    if found := is_project and (root / PLUGINS).is_dir():
        load_plugins(root / PLUGINS)
    return found


def load_plugins(folder: str | PathLike[str]) -> None:
    """Run each Python file in a folder, once."""
    if not (path := Path(folder).expanduser().resolve()).is_dir():
        raise UserError(f"{folder} is not a folder of plug-ins.")
    if str(path) in (known := plugin_folders()):
        return
    package = sys.modules.setdefault(PLUGINS, ModuleType(PLUGINS))
    package.__path__ = [*known, str(path)]
    invalidate_caches()
    # Python trusts cached bytecode whose source has the same size and second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        for file in sorted(path.glob("[!._]*.py")):
            _load(file)
    except UserError:
        package.__path__ = known
        raise
    finally:
        sys.dont_write_bytecode = before


def _load(file: Path) -> None:
    if not file.stem.isidentifier():
        raise UserError(f"Python cannot import {file}. Name it with letters, digits and _.")
    try:
        import_module(f"{PLUGINS}.{file.stem}")
    except Exception as error:  # It is the user's code, and may fail in any way.
        raise UserError(plugin_failure(error)) from error


def plugin_failure(error: Exception) -> str:
    """With the last line of a plug-in that it passed."""
    frames = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    frames += [(str(error.filename), error.lineno)] if isinstance(error, SyntaxError) else []
    own = [frame for frame in frames if frame[0].startswith(tuple(plugin_folders()))]
    file, line = (own or frames)[-1]
    cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return f"The plug-in {file} failed at line {line}. {cause}"
