"""Bring MLflow up to date with every result that the project has."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from promptrig.console import say
from promptrig.environment import project_root, turn_telemetry_off
from promptrig.errors import UserError
from promptrig.runs.folder import RECORD, RunFolder
from promptrig.tracking import content
from promptrig.tracking.location import locate
from promptrig.tracking.mirror import Table, add_runs, add_tables, latest
from promptrig.tracking.saved import RUN_FOLDERS, SavedResults
from promptrig.tracking.store import Experiment, opened

Result = TypeVar("Result", RunFolder, Table)


def mirror_everything() -> None:
    """Mirror the workspace and all that DVC has saved. Here a fault of MLflow's is an error."""
    root = project_root()
    with tempfile.TemporaryDirectory() as links:
        saved = _saved_roots(root, Path(links))
        runs, saved_runs = _runs([root]), _runs(saved)
        tables, saved_tables = _tables([root]), _tables(saved)
        with opened() as store:
            experiment = store.runs()
            new_runs = add_runs(experiment, runs + _not_deleted(experiment, saved_runs))
            experiment = store.tables()
            new_tables = add_tables(experiment, tables + _not_deleted(experiment, saved_tables))
    say(f"Added {new_runs} runs and {new_tables} tables to MLflow at {locate()}.")


def every_run() -> list[RunFolder]:
    """The latest run of each key, oldest first. Of a saved one, only the record can be read."""
    root = project_root()
    with tempfile.TemporaryDirectory() as links:
        runs = _runs([*_saved_roots(root, Path(links)), root])
    return latest(runs)


def _saved_roots(root: Path, links: Path) -> list[Path]:
    if not (root / ".dvc").is_dir():
        return []
    turn_telemetry_off()
    from dvc.exceptions import DvcException

    try:
        saved = SavedResults(root)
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


def _runs(roots: Iterable[Path]) -> list[RunFolder]:
    patterns = [f"results/*/{name}/**/{RECORD}" for name in RUN_FOLDERS]
    return list(_readable(roots, patterns, _open_run))


def _open_run(record: Path) -> RunFolder:
    run = RunFolder.open(record.parent)
    # Reading it now sets aside one damaged run, where later it would stop all the others.
    content.name(run.record)
    run.history()
    return run


def _tables(roots: Iterable[Path]) -> list[Table]:
    return list(_readable(roots, ["results/*/tables/*.json"], Table.open))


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
    """What the user deleted in the UI stays so, unless the workspace holds it."""
    entries = experiment.entries(deleted=True) if results else {}
    deleted = {
        key
        for key, found in entries.items()
        if all(entry.deleted for entry in found) and any(entry.complete for entry in found)
    }
    return [result for result in results if result.key not in deleted]
