"""A data set, from its own files to the prepared format."""

from importlib import import_module
from pathlib import Path

from promptrig.config.data_specs import DataSpec, OwnDataSpec
from promptrig.config.stages import Stage
from promptrig.data import own_sources, sources
from promptrig.steps.inputs import unchanged


def run(stage: Stage) -> None:
    spec: DataSpec | OwnDataSpec
    if stage.args["reader"] == "own":
        spec = OwnDataSpec.model_validate(stage.args["spec"])
        files = own_sources.local_files(spec)
    else:
        spec = DataSpec.model_validate(stage.args["spec"])
        files = sources.local_files(spec)
    reader = import_module(f"promptrig.data.{stage.args['reader']}")
    with unchanged(stage, files):
        reader.prepare(spec, Path(stage.args["out"]))
