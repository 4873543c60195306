"""Copy runs and tables to MLflow. Copying the same result again changes nothing."""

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
    Experiment,
    MetricPoint,
    RunEntry,
    milliseconds,
    open_store,
    warn_on_failure,
)

CONFIG_TAGS = ("paper", "profile", "kind", "task", "variant", "source_task", "method", "seed")
PROVENANCE_TAGS = ("model_revision", "data_hash", "code_hash", "init_from", "device", "precision")
ARTIFACT_PATTERNS = (folder.RECORD, folder.HISTORY, "predictions*.jsonl")
DESCRIPTION_TAG = "mlflow.note.content"
# Some servers refuse longer tags.
MAX_TAG_LENGTH = 5000
LISTING_FORMAT = 1


@dataclass(frozen=True)
class TableListing:
    """A table stage's output files. Its key changes with the table's cells and its runs."""

    target: str
    profile: str
    key: str
    files: list[Path]

    @classmethod
    def open(cls, listing: Path) -> Self:
        stored = read_json(listing)
        check_format(stored, LISTING_FORMAT, listing)
        files = [listing.parent.parent / name for name in stored["files"]]
        # Figures and HTML pages contain dates, which would make every build a new table.
        cells = [file_hash(path) for path in files if path.suffix in (".csv", ".md")]
        files = list(dict.fromkeys([*files, listing]))
        return cls(stored["target"], stored["profile"], value_hash([stored, cells]), files)


@dataclass(frozen=True)
class MirroredRun:
    """An MLflow run that is being written. It logs each point once, even across a resume."""

    run_id: str
    logged: set[tuple[str, int]] = field(default_factory=set)

    def log(self, experiment: Experiment, points: Sequence[MetricPoint], time: float) -> None:
        new = [point for point in points if (point.name, point.step) not in self.logged]
        experiment.log(self.run_id, new, time)
        self.logged.update((point.name, point.step) for point in new)


def mirror_runs(runs: Sequence[RunFolder]) -> None:
    """Leave exactly one MLflow run for each key. A failure of MLflow is only a warning."""
    if runs:
        with warn_on_failure(), open_store() as store:
            add_runs(store.runs(), runs)


def mirror_table(listing: Path, runs: Sequence[RunFolder]) -> None:
    """Mirror a table's runs, and put its files into a separate experiment for tables."""
    table = TableListing.open(listing)
    with warn_on_failure(), open_store() as store:
        add_runs(store.runs(), runs)
        add_tables(store.tables(), [table])


def add_runs(experiment: Experiment, runs: Sequence[RunFolder]) -> int:
    """Write the runs that MLflow lacks, and return their number."""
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
    """Write the tables that MLflow lacks, and return their number."""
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


def latest(runs: Sequence[RunFolder]) -> list[RunFolder]:
    """For each key, the run that started last, with the oldest first."""
    return sorted({run.key: run for run in sorted(runs, key=_started)}.values(), key=_started)


def begin(
    experiment: Experiment, record: Mapping[str, Any], earlier: Sequence[RunEntry]
) -> MirroredRun:
    """Create the MLflow run, or reopen it for a resumed run, and delete its other attempts.

    A resumed run is recognised by its start time, which is that of its first attempt.
    """
    started = record["provenance"]["started"]
    name, tags, params = run_name(record), run_tags(record), run_params(record)
    own = next((entry for entry in earlier if entry.started_ms == milliseconds(started)), None)
    if own and (logged := experiment.reopen(own.run_id, params)) is not None:
        experiment.delete([entry for entry in earlier if entry is not own])
        return MirroredRun(own.run_id, logged)
    experiment.delete(earlier)
    return MirroredRun(experiment.begin(name, started, tags, params))


def complete(experiment: Experiment, mirrored: MirroredRun, run: RunFolder) -> None:
    """The status is written last, so that an interrupted write counts as unfinished."""
    finished = run.record["provenance"]["finished"]
    experiment.tag(mirrored.run_id, run_tags(run.record))
    mirrored.log(experiment, run_curves(run.history()) + run_scores(run.record), finished)
    experiment.attach(mirrored.run_id, _run_files(run.path))
    experiment.end(mirrored.run_id, "FINISHED", finished)


def run_name(record: Mapping[str, Any]) -> str:
    return RunSpec.model_validate(record["config"]).name


def run_params(record: Mapping[str, Any]) -> dict[str, str]:
    return _as_strings(record["config"], record["config"])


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
        **_as_strings(config, CONFIG_TAGS),
        **_as_strings(provenance, PROVENANCE_TAGS),
        **{f"version.{library}": version for library, version in versions.items()},
        **({"warnings": " ".join(warnings)} if warnings else {}),
        **({DESCRIPTION_TAG: "\n\n".join(notes)[:MAX_TAG_LENGTH]} if notes else {}),
    }


def run_curves(history: Iterable[Mapping[str, float]]) -> list[MetricPoint]:
    return [
        MetricPoint(_metric_name(key), value, int(row["step"]))
        for row in history
        for key, value in row.items()
        if key not in ("step", "epoch")
    ]


def run_scores(record: Mapping[str, Any]) -> list[MetricPoint]:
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
    return [
        MetricPoint(_metric_name(key), value) for key, value in values.items() if value is not None
    ]


def _run_files(path: Path) -> list[Path]:
    """The weights are left out, since DVC stores them."""
    return [file for pattern in ARTIFACT_PATTERNS for file in sorted(path.glob(pattern))]


def _as_strings(values: Mapping[str, Any], keys: Iterable[str]) -> dict[str, str]:
    return {key: str(values[key]) for key in keys if values.get(key) is not None}


def _metric_name(key: str) -> str:
    """MLflow refuses other characters. Plus is spelt out, so that `pa+sa` and `pa_sa` differ."""
    return re.sub(r"[^\w/.\- ]", "_", key.replace("+", "_plus_").replace("@", "_at_"))


def _keep_one(experiment: Experiment, entries: Sequence[RunEntry], since_ms: int) -> bool:
    """Keep only the latest complete run since `since_ms`. Return False if there is none."""
    good = [entry for entry in entries if entry.complete and entry.started_ms >= since_ms]
    kept = max(good, key=lambda entry: (entry.started_ms, entry.run_id), default=None)
    if kept:
        experiment.delete([entry for entry in entries if entry is not kept])
    return kept is not None


def _started(run: RunFolder) -> float:
    return float(run.record["provenance"]["started"])
