"""Copy finished runs and tables into MLflow. Doing so again changes nothing."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from promptrig.files import check_format, file_hash, read_json, value_hash
from promptrig.runs.folder import RunFolder
from promptrig.tracking import content
from promptrig.tracking.store import (
    KEY_TAG,
    Entry,
    Experiment,
    Point,
    harmless,
    milliseconds,
    opened,
)

LISTING_FORMAT = 1


@dataclass(frozen=True)
class Table:
    """A table stage's outputs. Other contents, or other runs behind them, make another key."""

    target: str
    profile: str
    key: str
    files: list[Path]

    @classmethod
    def open(cls, listing: Path) -> Self:
        stored = read_json(listing)
        check_format(stored, LISTING_FORMAT, listing)
        files = [listing.parent.parent / name for name in stored["files"]]
        # Figures and pages hold dates, which would make every build a new table.
        cells = [file_hash(path) for path in files if path.suffix in (".csv", ".md")]
        files = list(dict.fromkeys([*files, listing]))
        return cls(stored["target"], stored["profile"], value_hash([stored, cells]), files)


@dataclass(frozen=True)
class Copy:
    """An MLflow run that is being written. It takes each point once, whichever attempt has it."""

    run_id: str
    shown: set[tuple[str, int]] = field(default_factory=set)

    def log(self, experiment: Experiment, points: Sequence[Point], time: float) -> None:
        new = [point for point in points if (point.name, point.step) not in self.shown]
        experiment.log(self.run_id, new, time)
        self.shown.update((point.name, point.step) for point in new)


def mirror_runs(runs: Sequence[RunFolder]) -> None:
    """Leave exactly one MLflow run for each key. Warns, and never fails, if MLflow does."""
    if runs:
        with harmless(), opened() as store:
            add_runs(store.runs(), runs)


def mirror_table(listing: Path, runs: Sequence[RunFolder]) -> None:
    """Mirror a table's runs, and its files into an experiment that holds only tables."""
    table = Table.open(listing)
    with harmless(), opened() as store:
        add_runs(store.runs(), runs)
        add_tables(store.tables(), [table])


def latest(runs: Sequence[RunFolder]) -> list[RunFolder]:
    """Of each key, the run that started last. The oldest comes first."""
    return sorted({run.key: run for run in sorted(runs, key=_started)}.values(), key=_started)


def add_runs(experiment: Experiment, runs: Sequence[RunFolder]) -> int:
    """How many were written."""
    runs = latest(runs)
    if not runs:
        return 0
    entries, written = experiment.entries(runs[0].key if len(runs) == 1 else None), 0
    for run in runs:
        if not _keep_one(experiment, entries[run.key], milliseconds(_started(run))):
            complete(experiment, begin(experiment, run.record, entries[run.key]), run)
            written += 1
    return written


def add_tables(experiment: Experiment, tables: Sequence[Table]) -> int:
    """How many were written."""
    entries, written = experiment.entries(), 0
    for key, table in {table.key: table for table in tables}.items():
        if _keep_one(experiment, entries[key], since_ms=0):
            continue
        experiment.delete(entries[key])
        tags = {KEY_TAG: key, "kind": "table", "target": table.target, "profile": table.profile}
        pages = [path.read_text(encoding="utf-8") for path in table.files if path.suffix == ".md"]
        if pages and len(pages[0]) <= content.LONGEST_TAG:
            tags[content.DESCRIPTION_TAG] = pages[0]
        run_id = experiment.begin(table.target, time.time(), tags, {})
        experiment.attach(run_id, table.files)
        experiment.end(run_id, "FINISHED", time.time())
        written += 1
    return written


def begin(experiment: Experiment, record: Mapping[str, Any], earlier: Sequence[Entry]) -> Copy:
    """A resumed run has its first attempt's start, and takes its run up. Any other gives way."""
    started = record["provenance"]["started"]
    name, tags, params = content.name(record), content.tags(record), content.params(record)
    own = next((entry for entry in earlier if entry.started_ms == milliseconds(started)), None)
    if own and (shown := experiment.reopen(own.run_id, params)) is not None:
        experiment.delete([entry for entry in earlier if entry is not own])
        return Copy(own.run_id, shown)
    experiment.delete(earlier)
    return Copy(experiment.begin(name, started, tags, params))


def complete(experiment: Experiment, copy: Copy, run: RunFolder) -> None:
    """The status comes last, so that a copy that is cut short counts as unfinished."""
    finished = run.record["provenance"]["finished"]
    experiment.tag(copy.run_id, content.tags(run.record))
    copy.log(experiment, content.curves(run.history()) + content.scores(run.record), finished)
    experiment.attach(copy.run_id, content.files(run.path))
    experiment.end(copy.run_id, "FINISHED", finished)


def _keep_one(experiment: Experiment, entries: Sequence[Entry], since_ms: int) -> bool:
    """If a complete run started no earlier than `since_ms`, keep the latest such, and no other."""
    good = [entry for entry in entries if entry.complete and entry.started_ms >= since_ms]
    kept = max(good, key=lambda entry: (entry.started_ms, entry.run_id), default=None)
    if kept:
        experiment.delete([entry for entry in entries if entry is not kept])
    return kept is not None


def _started(run: RunFolder) -> float:
    return float(run.record["provenance"]["started"])
