"""What MLflow shows of a run's record: its parameters, tags, data set, curves and scores."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from promptrig.config.params import SHARED
from promptrig.environment import git
from promptrig.record import RunRecord
from promptrig.tracking.experiment import (
    DESCRIPTION_TAG,
    ERROR_TAG,
    KEY_TAG,
    MAX_TAG_LENGTH,
    Dataset,
    MetricPoint,
)

CONFIG_TAGS = (
    "paper",
    "profile",
    "kind",
    "task",
    "variant",
    "source_task",
    "method",
    "row",
    "seed",
    "metric",
)
PROVENANCE_TAGS = ("model_revision", "data_hash", "code_hash", "init_from", "device", "precision")
# The first is always on test data.
SCORE, VALIDATION_SCORE = "score", "validation_score"
# Unlike `kind`, it counts a transfer's search as a transfer, and both sweeps as one.
ROLE_TAG = "role"
MAX_DATASET_NAME, DIGEST_LENGTH = 500, 8


def run_params(record: RunRecord) -> dict[str, str]:
    unused = {"protocol"}
    if not record.config.epochs:
        unused |= {key for key, each in SHARED.items() if each.traits.of == "training"} - {"epochs"}
    config = record.config.model_dump(mode="json", exclude=unused)
    return as_strings(config, [key for key in config if config[key] not in ("", [])])


def origin_tags(record: RunRecord) -> dict[str, str]:
    """A run that is still training has only some of its provenance."""
    provenance = {key: value or None for key, value in record.provenance}
    config = dict(record.config) | {"row": record.config.row}
    return as_strings(config, CONFIG_TAGS) | as_strings(provenance, PROVENANCE_TAGS)


def run_tags(record: RunRecord, with_texts: bool) -> dict[str, str]:
    spec, versions = record.config, record.provenance.versions.items()
    notes = [f"Warning: {warning}" for warning in record.warnings]
    # The notes on its data quote it.
    notes += [*(record.data.notes if with_texts else ()), *record.notes, *record.metric_notes]
    return {
        KEY_TAG: record.key,
        "pair": spec.method.removeprefix(f"{spec.loss}_"),
        **origin_tags(record),
        **{f"version.{library}": version for library, version in versions if version},
        **({"warnings": " ".join(record.warnings)} if record.warnings else {}),
        **({ERROR_TAG: record.error[:MAX_TAG_LENGTH]} if record.error else {}),
        **({DESCRIPTION_TAG: description(notes)} if notes else {}),
    }


def description(paragraphs: Iterable[str]) -> str:
    """MLflow reads a description as Markdown, and these may quote a user's data."""
    text = re.sub(r"[<>&*`\[\]\\]", lambda found: f"&#{ord(found[0])};", "\n\n".join(paragraphs))
    return text[:MAX_TAG_LENGTH]


def role_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """From a run's other tags: its role in the study, and the data behind its score."""
    kind = tags.get("kind", "main")
    role = "sweep" if kind in ("length", "position") else kind
    if kind == "search" and "source_task" in tags:
        role = "transfer"
    return {ROLE_TAG: role, "scored_on": "validation" if kind in ("search", "trial") else "test"}


def source_tags(started: float) -> dict[str, str]:
    """A record holds no commit, so it is HEAD's latest from before the run, where there is one."""
    commit = git(
        "rev-list", "-1", "--first-parent", f"--min-age={int(started)}", "HEAD", "--"
    ).strip()
    source = {"mlflow.source.name": "promptrig", "mlflow.source.type": "LOCAL"}
    return source | ({"mlflow.source.git.commit": commit} if commit else {})


def run_dataset(record: RunRecord) -> Dataset:
    name, digest = record.data.description or record.config.task, record.provenance.data_hash
    return Dataset(name[:MAX_DATASET_NAME], (digest or "unknown")[:DIGEST_LENGTH])


def run_curves(
    history: Sequence[Mapping[str, float]], since: float, until: float
) -> list[MetricPoint]:
    """A history holds no times, so its steps are spread evenly over the time that they took."""
    if not history:
        return []
    first, last = history[0]["step"], history[-1]["step"]
    seconds_per_step = (until - since) / (last - first + 1)
    return [
        MetricPoint(
            metric_name(key),
            value,
            int(row["step"]),
            until - (last - row["step"]) * seconds_per_step,
        )
        for row in history
        for key, value in row.items()
        if key not in ("step", "epoch")
    ]


def run_scores(record: RunRecord) -> dict[str, float]:
    """Test scores keep the names that they have in run.json."""
    if record.error:
        return {"warnings": len(record.warnings)}
    values = {
        **record.metrics,
        **{f"baseline_{key}": value for key, value in record.baseline.items()},
        **{f"validation_{key}": value for key, value in record.validation.items()},
        "best_validation_cross_entropy": record.training.validation_cross_entropy,
        # The first release looked for none.
        "warnings": len(record.warnings) if record.format > 1 or record.warnings else None,
        "best_step": record.training.best_step,
        "training_steps": record.training.steps,
        "training_seconds": record.training.seconds,
        "trainable_parameters": record.parameters.trainable,
        "peak_memory_mb": record.provenance.peak_memory_mb,
    }
    scores = {metric_name(key): value for key, value in values.items() if value is not None}
    return main_scores(scores, record.config.metric) | scores


def main_scores(scores: Mapping[str, float], metric: str) -> dict[str, float]:
    """The task's metric as `score` and `validation_score`, and one of them with a capital letter.

    The Compare page shows only the first few metrics, and sorts capitals first.
    """
    name = metric_name(metric)
    test, validation = scores.get(name), scores.get(f"validation_{name}")
    found = {SCORE: test, VALIDATION_SCORE: validation}
    found |= {f"Validation {name}": validation} if test is None else {f"Test {name}": test}
    return {key: value for key, value in found.items() if value is not None}


def as_points(scores: Mapping[str, float], time: float) -> list[MetricPoint]:
    return [MetricPoint(name, value, 0, time) for name, value in scores.items()]


def as_strings(values: Mapping[str, Any], keys: Iterable[str]) -> dict[str, str]:
    return {key: str(values[key]) for key in keys if values.get(key) is not None}


def metric_name(key: str) -> str:
    """MLflow refuses other characters. Plus is spelt out, so that `pa+sa` and `pa_sa` differ."""
    return re.sub(r"[^\w/.\- ]", "_", key.replace("+", "_plus_").replace("@", "_at_"))
