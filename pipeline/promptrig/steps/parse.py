"""A corpus, from sentences or trees to phrases."""

from pathlib import Path

from promptrig.analogy import parse_corpus, sources
from promptrig.config.data_specs import PhraseSpec
from promptrig.config.stages import Stage
from promptrig.steps.inputs import unchanged


def run(stage: Stage) -> None:
    spec = PhraseSpec.model_validate(stage.args["spec"])
    with unchanged(stage, sources.local_files(spec)):
        parse_corpus.run(spec, Path(stage.args["out"]))
