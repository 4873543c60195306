"""Copy runs, searches and tables to MLflow. Copying the same result again changes nothing."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.record import RunRecord
from promptrig.runs import folder
from promptrig.runs.folder import RunFolder
from promptrig.search import Search, Trial
from promptrig.tracking import fields, predictions, views
from promptrig.tracking.backfill import backfill
from promptrig.tracking.experiment import (
    DESCRIPTION_TAG,
    ERROR_TAG,
    KEY_TAG,
    NAME_TAG,
    PARENT_TAG,
    WITHHELD,
    Entries,
    Experiment,
    MetricPoint,
    RunEntry,
    milliseconds,
    oldest_first,
)
from promptrig.tracking.fields import run_params, run_scores, run_tags
from promptrig.tracking.links import link_runs
from promptrig.tracking.names import unique_name
from promptrig.tracking.store import open_store, warn_on_failure
from promptrig.tracking.tables import TableListing, add_tables

ARTIFACT_PATTERNS = (folder.RECORD, folder.HISTORY, "predictions*.jsonl")


@dataclass
class MirroredRun:
    """An MLflow run that is being written. It logs each point once, even across a resume."""

    run_id: str
    # The time of its latest point, or else of its start.
    logged_until: float
    logged: set[tuple[str, int]] = field(default_factory=set)

    def curves(self, history: Sequence[Mapping[str, float]], until: float) -> list[MetricPoint]:
        """The points of the steps since its latest point."""
        last_step = max((step for _, step in self.logged), default=0)
        # A step's validation may follow the update that logged its training loss.
        rows = [row for row in history if row["step"] >= last_step]
        return fields.run_curves(rows, min(self.logged_until, until), until)

    def log(self, experiment: Experiment, points: Sequence[MetricPoint]) -> None:
        new = [point for point in points if (point.name, point.step) not in self.logged]
        experiment.log(self.run_id, new)
        self.note(new)

    def note(self, points: Sequence[MetricPoint]) -> None:
        self.logged.update((point.name, point.step) for point in points)
        self.logged_until = max([self.logged_until, *(point.time for point in points)])


def mirror_runs(runs: Sequence[RunFolder]) -> None:
    """Leave exactly one MLflow run for each key. A failure of MLflow is only a warning."""
    if runs:
        with warn_on_failure(), open_store() as store:
            add_runs(store.runs(), runs)


def mirror_table(listing: Path, runs: Sequence[RunFolder], searches: Sequence[Search] = ()) -> None:
    """Mirror a table's runs, and put its files into a separate experiment for tables."""
    table = TableListing.open(listing)
    with warn_on_failure(), open_store() as store:
        experiment = store.runs()
        add_runs(experiment, runs, rescored=True)
        add_searches(experiment, searches)
        add_tables(store.tables(), [table], experiment, organise(experiment))


def mirror_searches(searches: Sequence[Search]) -> None:
    if searches:
        with warn_on_failure(), open_store() as store:
            add_searches(store.runs(), searches)


def organise(experiment: Experiment) -> Entries:
    """Update what depends on all the runs, and return them."""
    entries = experiment.entries()
    if backfill(experiment, oldest_first(entries)):
        entries = experiment.entries()
    link_runs(experiment, entries)
    views.save_named_views(experiment, oldest_first(entries))
    return entries


def add_searches(experiment: Experiment, searches: Sequence[Search]) -> int:
    """Write a run for each search that MLflow lacks, with its trials as child runs."""
    written = 0
    for search in sorted(searches, key=_search_started):
        earlier = experiment.entries(search.key)[search.key]
        if any(entry.complete for entry in earlier):
            continue
        winner = search.winner
        config = search.spec.model_copy(update=search.chosen)
        origin = winner.record.provenance.model_copy(update={"started": _search_started(search)})
        record = winner.record.model_copy(update={"config": config, "provenance": origin})
        tags = fields.origin_tags(record) | {KEY_TAG: search.key, "kind": "search"}
        if warnings := list(search.warnings()):
            tags |= {"warnings": " ".join(warnings), DESCRIPTION_TAG: fields.description(warnings)}
        run_id = _create(experiment, f"{search.spec.search_name}-search", record, tags, earlier)
        ended = max(_add_trial(experiment, run_id, search, trial) for trial in search.trials)
        if winner.score is not None:
            scores = {fields.metric_name(f"validation_{search.spec.metric}"): winner.score}
            scores |= fields.main_scores(scores, search.spec.metric)
            experiment.log(run_id, fields.as_points(scores, ended))
        experiment.end(run_id, "FINISHED", ended)
        written += 1
    return written


def _add_trial(experiment: Experiment, parent: str, search: Search, trial: Trial) -> float:
    """Returns the time at which it ended."""
    record, origin = trial.record, trial.record.provenance
    key, finished = f"{search.key}-{trial.number}", origin.finished or origin.started
    tags = run_tags(record, experiment.log_texts) | {
        KEY_TAG: key,
        PARENT_TAG: parent,
        "kind": "trial",
    }
    tags |= {"trial_status": trial.status, "chosen": str(trial is search.winner)}
    tags |= {ERROR_TAG: trial.error} if trial.error else {}
    run_id = _create(experiment, record.config.name, record, tags, experiment.entries(key)[key])
    scores = [] if trial.error else fields.as_points(run_scores(record), finished)
    experiment.log(run_id, fields.run_curves(trial.history, origin.started, finished) + scores)
    experiment.end(run_id, "FAILED" if trial.error else "FINISHED", finished)
    return float(finished)


def add_runs(experiment: Experiment, runs: Sequence[RunFolder], rescored: bool = False) -> int:
    """Write the runs that MLflow lacks, and return their number. `rescored` ones update theirs."""
    runs = latest(runs)
    if not runs:
        return 0
    entries, written = experiment.entries(runs[0].key if len(runs) == 1 else None), 0
    for run in runs:
        if kept := experiment.keep_one(entries[run.key], _started(run)):
            if rescored:
                _update_scores(experiment, kept, run.record)
        elif _is_readable(run):
            complete(experiment, begin(experiment, run.record, entries[run.key]), run)
            written += 1
    return written


def _update_scores(experiment: Experiment, entry: RunEntry, record: RunRecord) -> None:
    """A task's metric or a warning has changed since the run finished. MLflow shows the latest."""
    scores = {k: v for k, v in run_scores(record).items() if entry.metrics.get(k) != v}
    experiment.log(entry.run_id, fields.as_points(scores, time.time()))
    blank = {key: "" for key in ("warnings", DESCRIPTION_TAG) if key in entry.tags}
    tags = blank | run_tags(record, experiment.log_texts)
    judged = {key: tags[key] for key in ("metric", "warnings") if key in tags}
    if not judged.items() <= entry.tags.items():
        experiment.tag(entry.run_id, tags)


def latest(runs: Sequence[RunFolder]) -> list[RunFolder]:
    """For each key, the run that started last, with the oldest first."""
    return sorted({run.key: run for run in sorted(runs, key=_started)}.values(), key=_started)


def begin(experiment: Experiment, record: RunRecord, earlier: Sequence[RunEntry]) -> MirroredRun:
    """Create the MLflow run, or reopen it for a resumed run, and delete its other attempts.

    A resumed run is recognised by its start time, which is that of its first attempt.
    """
    started = record.provenance.started
    own = next((entry for entry in earlier if entry.started_ms == milliseconds(started)), None)
    if own and (logged := experiment.reopen(own.run_id, run_params(record))) is not None:
        experiment.delete([entry for entry in earlier if entry is not own])
        (mirrored := MirroredRun(own.run_id, started)).note(logged)
        return mirrored
    tags = run_tags(record, experiment.log_texts)
    return MirroredRun(_create(experiment, record.config.name, record, tags, earlier), started)


def complete(experiment: Experiment, mirrored: MirroredRun, run: RunFolder) -> None:
    """The status is written last, so that an interrupted write counts as unfinished."""
    finished = run.record.provenance.finished
    experiment.tag(mirrored.run_id, run_tags(run.record, experiment.log_texts))
    # The Compare page plots the metric that was logged first.
    scores = fields.as_points(run_scores(run.record), finished)
    mirrored.log(experiment, scores + mirrored.curves(run.history(), finished))
    if experiment.log_texts:
        experiment.attach(mirrored.run_id, _run_files(run.path))
        table = predictions.prediction_table(run.path, run.predictions)
        experiment.log_table(mirrored.run_id, predictions.TABLE, table)
    else:
        # Even run.json has texts: labels, and examples in context.
        experiment.attach(mirrored.run_id, list(run.path.glob(folder.HISTORY)))
        experiment.tag(mirrored.run_id, WITHHELD)
    experiment.end(mirrored.run_id, "FAILED" if run.record.error else "FINISHED", finished)


def _create(
    experiment: Experiment,
    name: str,
    record: RunRecord,
    tags: dict[str, str],
    earlier: Sequence[RunEntry],
) -> str:
    """A new MLflow run in place of its `earlier` attempts, whose name it takes over."""
    started, params = record.provenance.started, run_params(record)
    experiment.delete(earlier)
    tags = tags | {NAME_TAG: name} | fields.role_tags(tags) | fields.source_tags(started)
    source = None if PARENT_TAG in tags else tags.get("init_from")
    if source and (sources := experiment.entries(source)[source]):
        tags[PARENT_TAG] = sources[0].run_id
    shown = (
        earlier[0].name if earlier else unique_name(name, tags, params, experiment.namesakes(name))
    )
    run_id = experiment.begin(shown, started, tags, params)
    experiment.log_dataset(run_id, fields.run_dataset(record))
    # Reading all runs is slow, so only a changed setting, which needs its column, does it at once.
    if (shown != name and tags[fields.ROLE_TAG] == "main") or not views.has_main_view(experiment):
        views.save_named_views(experiment, oldest_first(experiment.entries()))
    return run_id


def _is_readable(run: RunFolder) -> bool:
    """One damaged run must not keep the others out."""
    try:
        predictions.prediction_table(run.path, run.predictions)
    except (UserError, OSError, ValueError) as error:
        say(f"Left out {run.spec.name}, whose predictions cannot be read: {error}")
        return False
    return True


def _run_files(path: Path) -> list[Path]:
    """The weights are left out, since DVC stores them."""
    return [file for pattern in ARTIFACT_PATTERNS for file in sorted(path.glob(pattern))]


def _started(run: RunFolder) -> float:
    return float(run.record.provenance.started)


def _search_started(search: Search) -> float:
    return float(min(trial.record.provenance.started for trial in search.trials))
