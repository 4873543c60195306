"""Find every result of the project, in the workspace and in DVC's cache, to mirror to MLflow."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import yaml

from promptrig.console import say
from promptrig.environment import git, project_root, turn_telemetry_off
from promptrig.errors import UserError
from promptrig.files import read_json
from promptrig.runs.folder import RECORD, RunFolder
from promptrig.schema import SEARCH_SUFFIX
from promptrig.search import Search
from promptrig.tracking.experiment import Experiment
from promptrig.tracking.mirror import add_runs, add_searches, latest, organise
from promptrig.tracking.store import open_store, store_location
from promptrig.tracking.tables import TableListing, add_tables

Result = TypeVar("Result", RunFolder, TableListing, Search)
# The other references under refs/exps are DVC's queue and its work in progress.
EXPERIMENT_REF = re.compile(r"refs/exps/([0-9a-f]{2})/([0-9a-f]{38,})/[^/]+")
RUN_FOLDERS = ("runs", "transfers", "sweeps")
RESULT_PATH = re.compile(rf"results/[^/]+/({'|'.join(RUN_FOLDERS)}|searches|tables)(/|$)")
# A stage's outputs: each one's path in the project, and its hash.
Outputs = tuple[tuple[str, str], ...]


def mirror_everything() -> None:
    """Mirror the workspace and all that DVC has saved. Here a failure of MLflow is an error."""
    root = project_root()
    with tempfile.TemporaryDirectory(prefix="promptrig-") as links:
        saved = _saved_roots(root, Path(links))
        runs, saved_runs = _runs([root]), _runs(saved)
        tables, saved_tables = _tables([root]), _tables(saved)
        with open_store(thorough=True) as store:
            experiment = store.runs()
            new_runs = add_runs(experiment, runs + _not_deleted(experiment, saved_runs))
            searches, saved_searches = _searches([root]), _searches(saved)
            new_runs += add_searches(
                experiment, searches + _not_deleted(experiment, saved_searches)
            )
            of_tables = store.tables()
            tables += _not_deleted(of_tables, saved_tables)
            new_tables = add_tables(of_tables, tables, experiment, organise(experiment))
    say(f"Added {new_runs} runs and {new_tables} tables to MLflow at {store_location()}.")


def every_run() -> list[RunFolder]:
    """The latest run of each key, oldest first. For a run saved by DVC, only `record` is usable."""
    root = project_root()
    with tempfile.TemporaryDirectory(prefix="promptrig-") as links:
        runs = _runs([*_saved_roots(root, Path(links)), root])
    return latest(runs)


def _runs(roots: Iterable[Path]) -> list[RunFolder]:
    patterns = [f"results/*/{name}/**/{RECORD}" for name in RUN_FOLDERS]
    # An interrupted search leaves its trials' folders behind.
    return [run for run in _readable(roots, patterns, _open_run) if run.spec.trial is None]


def _open_run(record: Path) -> RunFolder:
    run = RunFolder.open(record.parent)
    # Reading it now skips a damaged run, which would later stop all the others.
    run.history()
    return run


def _searches(roots: Iterable[Path]) -> list[Search]:
    patterns = [f"results/*/{name}/*/*{SEARCH_SUFFIX}" for name in ("searches", "transfers")]
    return list(_readable(roots, patterns, Search.open))


def _tables(roots: Iterable[Path]) -> list[TableListing]:
    return list(_readable(roots, ["results/*/tables/*.json"], TableListing.open))


def _readable(
    roots: Iterable[Path], patterns: list[str], read: Callable[[Path], Result]
) -> Iterator[Result]:
    for root in roots:
        for path in sorted(path for pattern in patterns for path in root.glob(pattern)):
            name = path.relative_to(root)
            if any(part.startswith(".") for part in name.parts):
                continue  # A stage is still writing it.
            try:
                yield read(path)
            except (UserError, OSError, ValueError, KeyError) as error:
                reason = str(error).replace(f"{root}/", "").partition("\n")[0]
                say(f"Left out {name}: {reason}")


def _not_deleted(experiment: Experiment, results: list[Result]) -> list[Result]:
    """Drop the saved results that the user has deleted in the UI."""
    entries = experiment.entries(deleted=True) if results else {}
    deleted = {
        key
        for key, found in entries.items()
        if all(entry.deleted for entry in found) and any(entry.complete for entry in found)
    }
    return [result for result in results if result.key not in deleted]


def _saved_roots(root: Path, links: Path) -> list[Path]:
    """Link the results that DVC has saved into project roots under `links`."""
    if not (root / ".dvc").is_dir():
        return []
    turn_telemetry_off()
    from dvc.exceptions import DvcException

    try:
        saved = _SavedResults(root)
    except DvcException as error:
        say(f"Only the workspace is read, since DVC cannot open the project: {error}")
        return []
    roots = saved.link_into(links)
    if saved.missing:
        say(
            f"Left out {len(saved.missing)} saved results that are not in DVC's cache. "
            "`dvc fetch --all-commits` and `dvc exp pull` get them from a remote."
        )
    return roots


class _SavedResults:
    """The results in DVC's cache: those of HEAD, of experiments and of the run cache."""

    def __init__(self, root: Path) -> None:
        from dvc.repo import Repo

        self._root = root
        with Repo(str(root)) as repo:
            self._objects = Path(repo.cache.local.path)
            self._run_cache = Path(repo.stage_cache.cache_dir)
        # Outputs of experiments and commits that are not in the cache.
        self.missing: set[str] = set()

    def link_into(self, folder: Path) -> list[Path]:
        """Lay out each version of each stage's results, as links, in a project root of its own."""
        recorded = dict.fromkeys(map(_result_outputs, self._recorded_stages()))
        cached = dict.fromkeys(map(_result_outputs, self._cached_stages()))
        roots = []
        for number, outputs in enumerate(filter(None, recorded | cached)):
            files = dict(self._files(outputs))
            if absent := [digest for digest, path in files.values() if not path.exists()]:
                # `dvc gc` leaves run cache entries behind, which are not worth reporting.
                self.missing.update(absent if outputs in recorded else ())
                continue
            roots.append(folder / str(number))
            for name, (_, path) in files.items():
                (roots[-1] / name).parent.mkdir(parents=True, exist_ok=True)
                (roots[-1] / name).symlink_to(path)
        return roots

    def _recorded_stages(self) -> Iterator[dict[str, Any]]:
        revisions = ["HEAD"]
        for reference in git(
            "for-each-ref", "--format=%(refname)", "refs/exps", cwd=self._root
        ).split():
            if found := EXPERIMENT_REF.fullmatch(reference):
                revisions += [reference, found[1] + found[2]]
        for revision in dict.fromkeys(revisions):
            yield from (
                _load_yaml(git("show", f"{revision}:./dvc.lock", cwd=self._root))
                .get("stages", {})
                .values()
            )

    def _cached_stages(self) -> Iterator[dict[str, Any]]:
        for entry in sorted(self._run_cache.glob("*/*/*")):
            if entry.is_file() and not entry.suffix:
                yield _load_yaml(entry.read_text(encoding="utf-8"))

    def _files(self, outputs: Outputs) -> Iterator[tuple[str, tuple[str, Path]]]:
        """Each file's name, with the hash of its output and its path in the cache."""
        for name, digest in outputs:
            stored = self._object(digest)
            if not digest.endswith(".dir") or not stored.exists():
                yield name, (digest, stored)
                continue
            for file in read_json(stored):
                if _is_safe_path(file["relpath"]) and not file["relpath"].endswith(".safetensors"):
                    yield f"{name}/{file['relpath']}", (digest, self._object(file["md5"]))

    def _object(self, digest: str) -> Path:
        return self._objects / digest[:2] / digest[2:]


def _load_yaml(text: str) -> dict[str, Any]:
    # The base loader reads every value as a string, even a hash that is all digits.
    return yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)) or {}


def _result_outputs(stage: dict[str, Any]) -> Outputs:
    """The outputs of a stage that makes runs or a table. Empty for any other stage."""
    outputs = tuple(
        (out["path"], out["md5"])
        for out in stage.get("outs", ())
        if "md5" in out and _is_safe_path(out["path"])
    )
    return outputs if any(RESULT_PATH.match(name) for name, _ in outputs) else ()


def _is_safe_path(name: str) -> bool:
    """Whether a name stays inside the folder that it is joined to."""
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts
