"""Give an earlier version's runs the fields that they lack, from MLflow's own copy of them."""

import tempfile
from collections import defaultdict
from pathlib import Path

from promptrig.files import read_json, read_jsonl
from promptrig.record import RunRecord
from promptrig.runs.folder import RECORD, predictions_name
from promptrig.tracking import fields, predictions
from promptrig.tracking.experiment import (
    KEY_TAG,
    NAME_TAG,
    PARENT_TAG,
    Experiment,
    RunEntry,
    oldest_first,
)
from promptrig.tracking.names import unique_name


def backfill(experiment: Experiment, runs: list[RunEntry]) -> bool:
    """`runs` are the oldest first. Returns whether any lacked its fields."""
    by_name: dict[str, list[RunEntry]] = defaultdict(list)
    for run in runs:
        namesakes = by_name[run.plain_name]
        namesakes.append(run if NAME_TAG in run.tags else _add_fields(experiment, run, namesakes))
    return _separate_scores(experiment, runs) or any(NAME_TAG not in run.tags for run in runs)


def _separate_scores(experiment: Experiment, runs: list[RunEntry]) -> bool:
    """Searches and trials once logged a validation score as `score`. Returns whether any did.

    MLflow cannot remove a metric, so a copy takes the place of each.
    """
    searches = {run.run_id: run for run in runs if run.tags.get("kind") == "search"}
    trials = [run for run in runs if run.tags.get("kind") == "trial"]
    mixed = [
        run for run in (*searches.values(), *trials) if fields.SCORE in run.metrics and run.is_ours
    ]
    for run in mixed:
        experiment.replace(run, {fields.SCORE: fields.VALIDATION_SCORE})
    if mixed or any(trial.tags.get(PARENT_TAG) not in searches for trial in trials):
        entries = experiment.entries()
        for trial in (run for run in oldest_first(entries) if run.tags.get("kind") == "trial"):
            parents = entries.get(trial.tags[KEY_TAG].rpartition("-")[0])
            if parents and trial.tags.get(PARENT_TAG) != parents[-1].run_id:
                experiment.tag(trial.run_id, {PARENT_TAG: parents[-1].run_id})
    return bool(mixed)


def _add_fields(experiment: Experiment, run: RunEntry, namesakes: list[RunEntry]) -> RunEntry:
    if run.complete:
        scores = fields.main_scores(run.metrics, run.params.get("metric", ""))
        experiment.log(run.run_id, fields.as_points(scores, (run.ended_ms or 0) / 1000))
        _add_from_artifacts(experiment, run.run_id)
    tags = (
        {NAME_TAG: run.name}
        | fields.role_tags(run.tags)
        | fields.as_strings(run.params, ["metric"])
    )
    name = unique_name(run.name, run.tags, run.params, namesakes)
    experiment.tag(run.run_id, tags | fields.source_tags(run.started_ms / 1000))
    if name != run.name:
        experiment.rename(run.run_id, name)
    return run._replace(name=name, tags=run.tags | tags)


def _add_from_artifacts(experiment: Experiment, run_id: str) -> None:
    with tempfile.TemporaryDirectory(prefix="promptrig-") as scratch:
        experiment.download(run_id, (RECORD, ".jsonl"), folder := Path(scratch))
        if (folder / RECORD).exists():
            experiment.log_dataset(
                run_id, fields.run_dataset(RunRecord(**read_json(folder / RECORD)))
            )
            table = predictions.prediction_table(
                folder, lambda test_set: read_jsonl(folder / predictions_name(test_set))
            )
            experiment.log_table(run_id, predictions.TABLE, table)
