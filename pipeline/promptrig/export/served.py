"""A run as an MLflow model. It carries promptrig's code, so it answers as `predict` does."""

import shutil
import warnings
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

import promptrig
from promptrig.environment import turn_telemetry_off
from promptrig.files import scratch_folder
from promptrig.registry import load_plugins, plugin_folders
from promptrig.runs.folder import SEEN, RunFolder

RUN, BACKBONE, PLUGINS = "run", "backbone", "plugins"
# Only the pipeline needs these.
NOT_SERVED = ("dvc", "submitit")


def save_mlflow_model(run: RunFolder, out: Path) -> None:
    turn_telemetry_off()
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    spec, columns = run.spec, run.inputs.columns
    # A conversation is a list of messages, or a text.
    kind = AnyType() if spec.text_form and spec.text_form.conversations else "string"
    inputs, outputs = Schema([ColSpec(kind, name) for name in columns]), Schema([ColSpec("string")])
    with scratch_folder() as scratch, warnings.catch_warnings():
        # An example would put a row of the user's data into the registry.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        _gather(run, data := scratch / "promptrig")
        mlflow.pyfunc.save_model(
            out,
            loader_module=__name__,
            data_path=data,
            code_paths=[Path(promptrig.__file__).parent],
            signature=ModelSignature(inputs, outputs),
            pip_requirements=_requirements(),
            metadata={"run": spec.name, "columns": list(columns), "template": spec.template},
        )


def _gather(run: RunFolder, data: Path) -> None:
    """A registry is often shared, so the run's test rows and outputs stay behind."""
    copy: dict[str, Any] = {"copy_function": shutil.copyfile, "dirs_exist_ok": True}
    shutil.copytree(run.path, data / RUN, ignore=shutil.ignore_patterns("*.jsonl", SEEN), **copy)
    if (model := Path(run.record.provenance.model)).is_absolute():
        shutil.copytree(model, data / BACKBONE, ignore=shutil.ignore_patterns(".*"), **copy)
    for folder in plugin_folders():
        shutil.copytree(
            folder, data / PLUGINS, ignore=shutil.ignore_patterns("[._]*cache*"), **copy
        )


def _requirements() -> list[str]:
    needed = (each for each in map(Requirement, requires("promptrig") or ()) if not each.marker)
    names = [each.name for each in needed if each.name not in NOT_SERVED]
    return [f"{name}=={version(name).partition('+')[0]}" for name in names]


class Served:
    def __init__(self, data: Path) -> None:
        from promptrig.api import TrainedRun

        if (data / PLUGINS).exists() and not plugin_folders():
            load_plugins(data / PLUGINS)
        run = RunFolder.open(data / RUN)
        if (data / BACKBONE).exists():
            run.record.provenance.model = str(data / BACKBONE)
        self._run = TrainedRun(run)

    def predict(self, frame: Any, params: Any = None) -> list[str]:
        """A row without any input gets an empty prediction."""
        rows = frame.fillna("").to_dict("records")
        given = {
            at: row
            for at, row in enumerate(rows)
            if any(str(each).strip() for each in row.values())
        }
        outputs = dict(zip(given, self._run.generate(list(given.values())), strict=True))
        return [outputs.get(at, "") for at in range(len(rows))]


def _load_pyfunc(data: str) -> Served:
    """MLflow calls this by its name."""
    turn_telemetry_off()
    return Served(Path(data).resolve())
