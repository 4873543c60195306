"""The stages that prepare data: a data set's splits, and the analogies."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from promptrig.analogy import mining, parsing, sources, splits
from promptrig.data import datasets, user
from promptrig.errors import UserError
from promptrig.schema import Stage, input_hashes
from promptrig.specs import AnalogySplitSpec, DataSpec, OwnDataSpec, PhraseSpec


@contextmanager
def unchanged(stage: Stage, files: list[Path]) -> Iterator[None]:
    """Fail the stage if a file differs from the plan's, before or after it is read."""

    def check() -> None:
        if changed := sorted({name for name, _ in {*input_hashes(files)} ^ {*stage.inputs}}):
            raise UserError(
                f"{', '.join(changed)} changed after the plan was made. Run the command again."
            )

    check()
    yield
    check()


def prepare(stage: Stage) -> None:
    spec: DataSpec | OwnDataSpec
    if stage.args["reader"] == "own":
        spec = OwnDataSpec.model_validate(stage.args["spec"])
        files = user.local_files(spec)
    else:
        spec = DataSpec.model_validate(stage.args["spec"])
        files = datasets.local_files(spec)
    reader = import_module(f"promptrig.data.{stage.args['reader']}")
    with unchanged(stage, files):
        reader.prepare(spec, Path(stage.args["out"]))


def parse(stage: Stage) -> None:
    spec = PhraseSpec.model_validate(stage.args["spec"])
    with unchanged(stage, sources.local_files(spec)):
        parsing.parse_corpus(spec, Path(stage.args["out"]))


def mine(stage: Stage) -> None:
    mining.mine_corpus(Path(stage.args["phrases"]), Path(stage.args["out"]))


def split(stage: Stage) -> None:
    spec = AnalogySplitSpec.model_validate(stage.args["spec"])
    with unchanged(stage, sources.local_files(spec)):
        splits.split_corpus(spec, Path(stage.args["clusters"]), Path(stage.args["out"]))
