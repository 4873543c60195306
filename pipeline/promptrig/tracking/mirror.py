"""What MLflow shows of runs and tables, and copying it there. Doing so again changes nothing."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from promptrig.files import check_format, file_hash, read_json, value_hash
from promptrig.methods import without_spc
from promptrig.runs import folder
from promptrig.runs.folder import RunFolder
from promptrig.specs import RunSpec
from promptrig.tracking.store import (
    KEY_TAG,
    Entry,
    Experiment,
    Point,
    harmless,
    milliseconds,
    opened,
)

LABELS = ("paper", "profile", "kind", "task", "variant", "source_task", "method", "seed")
ORIGINS = ("model_revision", "data_hash", "code_hash", "init_from", "device", "precision")
SHOWN_FILES = (folder.RECORD, folder.HISTORY, "predictions*.jsonl")
DESCRIPTION_TAG = "mlflow.note.content"
# Some servers refuse longer tags.
MAX_TAG_LENGTH = 5000


def run_name(record: Mapping[str, Any]) -> str:
    return RunSpec.model_validate(record["config"]).name


def run_params(record: Mapping[str, Any]) -> dict[str, str]:
    return _texts(record["config"], record["config"])


def run_tags(record: Mapping[str, Any]) -> dict[str, str]:
    """A run that is still training has only some of its provenance."""
    config, provenance = record["config"], record["provenance"]
    versions = provenance.get("versions", {})
    warnings = record.get("warnings", ())
    notes = [f"Warning: {warning}" for warning in warnings]
    notes += [*record.get("data", {}).get("notes", ()), *record.get("notes", ())]
    return {
        KEY_TAG: record["key"],
        "pair": without_spc(config["method"]),
        **_texts(config, LABELS),
        **_texts(provenance, ORIGINS),
        **{f"version.{library}": version for library, version in versions.items()},
        **({"warnings": " ".join(warnings)} if warnings else {}),
        **({DESCRIPTION_TAG: "\n\n".join(notes)[:MAX_TAG_LENGTH]} if notes else {}),
    }


def run_curves(history: Iterable[Mapping[str, float]]) -> list[Point]:
    return [
        Point(_metric_name(key), value, int(row["step"]))
        for row in history
        for key, value in row.items()
        if key not in ("step", "epoch")
    ]


def run_scores(record: Mapping[str, Any]) -> list[Point]:
    """Test scores keep the names that they have in run.json."""
    training = record.get("training", {})
    values = {
        **record["metrics"],
        **{f"baseline_{key}": value for key, value in record.get("baseline", {}).items()},
        **{f"validation_{key}": value for key, value in record.get("validation", {}).items()},
        "best_validation_cross_entropy": training.get("validation_cross_entropy"),
        "warnings": len(record["warnings"]) if "warnings" in record else None,
        "best_step": training.get("best_step"),
        "training_steps": training.get("steps"),
        "training_seconds": training.get("seconds"),
        "trainable_parameters": record.get("parameters", {}).get("trainable"),
        "peak_memory_mb": record["provenance"].get("peak_memory_mb"),
    }
    return [Point(_metric_name(key), value) for key, value in values.items() if value is not None]


def run_files(path: Path) -> list[Path]:
    """Weights stay with DVC."""
    return [file for pattern in SHOWN_FILES for file in sorted(path.glob(pattern))]


def _texts(values: Mapping[str, Any], keys: Iterable[str]) -> dict[str, str]:
    return {key: str(values[key]) for key in keys if values.get(key) is not None}


def _metric_name(key: str) -> str:
    """MLflow refuses other characters. Plus is spelt out, so that `pa+sa` and `pa_sa` differ."""
    return re.sub(r"[^\w/.\- ]", "_", key.replace("+", "_plus_").replace("@", "_at_"))


LISTING_FORMAT = 1


@dataclass(frozen=True)
class TableListing:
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
    table = TableListing.open(listing)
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


def add_tables(experiment: Experiment, tables: Sequence[TableListing]) -> int:
    """How many were written."""
    entries, written = experiment.entries(), 0
    for key, table in {table.key: table for table in tables}.items():
        if _keep_one(experiment, entries[key], since_ms=0):
            continue
        experiment.delete(entries[key])
        tags = {KEY_TAG: key, "kind": "table", "target": table.target, "profile": table.profile}
        pages = [path.read_text(encoding="utf-8") for path in table.files if path.suffix == ".md"]
        if pages and len(pages[0]) <= MAX_TAG_LENGTH:
            tags[DESCRIPTION_TAG] = pages[0]
        run_id = experiment.begin(table.target, time.time(), tags, {})
        experiment.attach(run_id, table.files)
        experiment.end(run_id, "FINISHED", time.time())
        written += 1
    return written


def begin(experiment: Experiment, record: Mapping[str, Any], earlier: Sequence[Entry]) -> Copy:
    """A resumed run has its first attempt's start, and takes its run up. Any other gives way."""
    started = record["provenance"]["started"]
    name, tags, params = run_name(record), run_tags(record), run_params(record)
    own = next((entry for entry in earlier if entry.started_ms == milliseconds(started)), None)
    if own and (shown := experiment.reopen(own.run_id, params)) is not None:
        experiment.delete([entry for entry in earlier if entry is not own])
        return Copy(own.run_id, shown)
    experiment.delete(earlier)
    return Copy(experiment.begin(name, started, tags, params))


def complete(experiment: Experiment, copy: Copy, run: RunFolder) -> None:
    """The status comes last, so that a copy that is cut short counts as unfinished."""
    finished = run.record["provenance"]["finished"]
    experiment.tag(copy.run_id, run_tags(run.record))
    copy.log(experiment, run_curves(run.history()) + run_scores(run.record), finished)
    experiment.attach(copy.run_id, run_files(run.path))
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
