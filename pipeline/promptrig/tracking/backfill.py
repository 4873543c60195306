"""Give an earlier version's runs the fields that they lack, from MLflow's own copy of them."""

import tempfile
from collections import defaultdict
from pathlib import Path

from promptrig.files import read_json, read_jsonl
from promptrig.record import RunRecord
from promptrig.runs.folder import RECORD, predictions_name
from promptrig.tracking import fields, predictions
from promptrig.tracking.experiment import NAME_TAG, Experiment, RunEntry
from promptrig.tracking.names import unique_name


def backfill(experiment: Experiment, runs: list[RunEntry]) -> bool:
    """`runs` are the oldest first. Returns whether any lacked its fields."""
    by_name: dict[str, list[RunEntry]] = defaultdict(list)
    for run in runs:
        namesakes = by_name[run.plain_name]
        namesakes.append(run if NAME_TAG in run.tags else _add_fields(experiment, run, namesakes))
    return any(NAME_TAG not in run.tags for run in runs)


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
