"""What MLflow shows of a run: its tags, parameters, curves, scores and files."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from promptrig.config.catalogue import twin
from promptrig.config.run_specs import RunSpec
from promptrig.runs import folder
from promptrig.tracking.store import KEY_TAG, Point

LABELS = ("paper", "profile", "kind", "task", "variant", "source_task", "method", "seed")
ORIGINS = ("model_revision", "data_hash", "code_hash", "init_from", "device", "precision")
SHOWN_FILES = (folder.RECORD, folder.HISTORY, "predictions*.jsonl")
DESCRIPTION_TAG = "mlflow.note.content"
# Some servers refuse longer tags.
LONGEST_TAG = 5000


def name(record: Mapping[str, Any]) -> str:
    return RunSpec.model_validate(record["config"]).name


def params(record: Mapping[str, Any]) -> dict[str, str]:
    return _texts(record["config"], record["config"])


def tags(record: Mapping[str, Any]) -> dict[str, str]:
    """A run that is still training has only some of its provenance."""
    config, provenance = record["config"], record["provenance"]
    versions = provenance.get("versions", {})
    warnings = record.get("warnings", ())
    notes = [f"Warning: {warning}" for warning in warnings]
    notes += [*record.get("data", {}).get("notes", ()), *record.get("notes", ())]
    return {
        KEY_TAG: record["key"],
        "pair": twin(config["method"]),
        **_texts(config, LABELS),
        **_texts(provenance, ORIGINS),
        **{f"version.{library}": version for library, version in versions.items()},
        **({"warnings": " ".join(warnings)} if warnings else {}),
        **({DESCRIPTION_TAG: "\n\n".join(notes)[:LONGEST_TAG]} if notes else {}),
    }


def curves(history: Iterable[Mapping[str, float]]) -> list[Point]:
    return [
        Point(_metric_name(key), value, int(row["step"]))
        for row in history
        for key, value in row.items()
        if key not in ("step", "epoch")
    ]


def scores(record: Mapping[str, Any]) -> list[Point]:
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


def files(path: Path) -> list[Path]:
    """Weights stay with DVC."""
    return [file for pattern in SHOWN_FILES for file in sorted(path.glob(pattern))]


def _texts(values: Mapping[str, Any], keys: Iterable[str]) -> dict[str, str]:
    return {key: str(values[key]) for key in keys if values.get(key) is not None}


def _metric_name(key: str) -> str:
    """MLflow refuses other characters. Plus is spelt out, so that `pa+sa` and `pa_sa` differ."""
    return re.sub(r"[^\w/.\- ]", "_", key.replace("+", "_plus_").replace("@", "_at_"))
