"""From clusters to the analogies' training, validation and test sets."""

from pathlib import Path

from promptrig.analogy import sources, split_corpus
from promptrig.config.data_specs import AnalogySplitSpec
from promptrig.config.stages import Stage
from promptrig.steps.inputs import unchanged


def run(stage: Stage) -> None:
    spec = AnalogySplitSpec.model_validate(stage.args["spec"])
    with unchanged(stage, sources.local_files(spec)):
        split_corpus.run(spec, Path(stage.args["clusters"]), Path(stage.args["out"]))
