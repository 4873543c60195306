"""From phrases to analogical clusters."""

from pathlib import Path

from promptrig.analogy import mine_corpus
from promptrig.config.stages import Stage


def run(stage: Stage) -> None:
    mine_corpus.run(Path(stage.args["phrases"]), Path(stage.args["out"]))
