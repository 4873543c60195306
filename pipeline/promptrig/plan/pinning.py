"""The first plan that needs a model or data set of the hub chooses its commit for the study."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from promptrig.config.params import Params
from promptrig.console import say
from promptrig.environment import in_project, project_root, state_folder
from promptrig.files import read_json
from promptrig.models.revisions import (
    Kind,
    is_commit,
    known_commit,
    pin_key,
    pins_file,
    read_pins,
    write_pins,
)

SECONDS_TO_WAIT = 10


class Pinner:
    """Unless it may `add` to revisions.json, it writes nothing and never asks the hub."""

    def __init__(self, add: bool) -> None:
        self._add = add
        self._found: dict[tuple[Kind, str, str | None], str | None] = {}
        # A damaged file is one message, and not one for each task.
        read_pins()

    def revision(self, kind: Kind, name: str, asked: str | None) -> str | None:
        """The study's commit. For a folder, or if none can be had, it is `asked`."""
        if (kind, name, asked) not in self._found:
            is_folder = name.startswith((".", "/", "~")) or in_project(name).is_dir()
            self._found[kind, name, asked] = None if is_folder else self._commit(kind, name, asked)
        return self._found[kind, name, asked] or asked

    def with_pinned_data(self, params: Params) -> Params:
        tasks = dict(params.own_tasks)
        for name, task in tasks.items():
            if task.hub and not task.file:
                revision = self.revision("datasets", task.hub, task.hub_revision)
                tasks[name] = task.model_copy(update={"hub_revision": revision})
        return params.model_copy(update={"own_tasks": tasks})

    def _commit(self, kind: Kind, name: str, asked: str | None) -> str | None:
        key, pins = pin_key(name, asked), read_pins()[kind]
        known = known_commit(kind, name, asked)
        if not self._add or is_commit(asked) or pins.get(key):
            return known
        earlier = None if key in pins else self._used_before(kind, name, asked)
        commit = earlier or known or _latest(kind, name, asked)
        if commit is None:
            say(f"Warning: {key} is not pinned, since neither the hub nor its cache gave a commit.")
        return commit if commit in (None, known) else _remember(kind, key, str(commit))

    def _used_before(self, kind: Kind, name: str, asked: str | None) -> str | None:
        """What most of the results that were made without a pin used, if it is still cached."""
        if kind == "models":
            used = Counter(self._runs.get((name, asked), ()))
        else:
            # A manifest does not say which branch its commit came from.
            used = Counter(() if asked else _prepared_commits(name))
        commits = (commit for commit, _ in used.most_common() if is_commit(commit))
        return next((commit for commit in commits if _is_cached(kind, name, commit)), None)

    @cached_property
    def _runs(self) -> dict[tuple[str, str | None], list[str]]:
        """The commits that runs got, by the backbone and the revision that they asked for."""
        runs: dict[tuple[str, str | None], list[str]] = {}
        for record in _stored("*/*/*/run.json", "*/*/*/*/run.json"):
            with suppress(KeyError, TypeError):
                asked = (record["config"]["backbone"], record["config"]["backbone_revision"])
                runs.setdefault(asked, []).append(record["provenance"]["model_revision"])
        return runs


def _remember(kind: Kind, key: str, commit: str) -> str:
    """Experiments plan side by side. The first to write decides for all."""
    from filelock import FileLock

    state_folder().mkdir(exist_ok=True)
    with FileLock(state_folder() / "revisions.lock"):
        pins = read_pins()
        if first := pins[kind].get(key):
            return first
        pins[kind][key] = commit
        write_pins(pins)
    say(f"Pinned {key} to {commit} in {pins_file().name}. Commit that file with params.yaml.")
    return commit


def _stored(*patterns: str) -> Iterator[Any]:
    for pattern in patterns:
        for path in sorted((project_root() / "results").glob(pattern)):
            with suppress(OSError, ValueError):
                yield read_json(path)


def _prepared_commits(name: str) -> Iterator[str]:
    for manifest in _stored("*/data/own/*/manifest.json"):
        for source, commit in manifest.get("inputs", {}).items():
            # The name of a configuration may follow.
            if name in (source, source.rpartition("/")[0]):
                yield commit


def _latest(kind: Kind, name: str, asked: str | None) -> str | None:
    """The hub's commit or, without a connection, the one that was cached last."""
    from huggingface_hub import HfApi, hf_hub_download  # Slow to import, and few plans need it.

    found = None
    with suppress(Exception):  # The hub client's errors share no narrower base.
        if kind == "models":
            found = Path(hf_hub_download(name, "config.json", revision=asked)).parent.name
        else:
            found = HfApi().dataset_info(name, revision=asked, timeout=SECONDS_TO_WAIT).sha
    if found is None and kind == "datasets" and not asked:
        found = next(iter(_loaded_commits(name)), None)
    return found if is_commit(found) else None


def _is_cached(kind: Kind, name: str, commit: str) -> bool:
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE, "--".join([kind, *name.split("/")]))
    is_loaded = kind == "datasets" and commit in _loaded_commits(name)
    return is_loaded or (repository / "snapshots" / commit).is_dir()


def _loaded_commits(name: str) -> list[str]:
    """Those in the cache of `datasets`, the latest first."""
    from huggingface_hub import constants

    def letters(text: str) -> str:
        # The library writes a name in snake case, with underscores for its slash.
        return text.lower().replace("/", "").replace("_", "")

    cache = Path(os.environ.get("HF_DATASETS_CACHE", Path(constants.HF_HOME, "datasets")))
    folders = (each for each in cache.expanduser().glob("*") if letters(each.name) == letters(name))
    copies = [copy for folder in folders for copy in folder.glob("*/*/*") if is_commit(copy.name)]
    return [copy.name for copy in sorted(copies, key=lambda copy: -copy.stat().st_mtime)]
