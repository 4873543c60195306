"""The stages that prepare data: a data set's splits, and the analogies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from promptrig.analogy import mining, parsing, sources, splits
from promptrig.data import datasets, user
from promptrig.data.subsets import write_smaller
from promptrig.errors import UserError
from promptrig.schema import MineArgs, ParseArgs, PrepareArgs, SplitArgs, Stage, input_hashes
from promptrig.specs import DataSpec, OwnDataSpec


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


def prepare(stage: Stage, args: PrepareArgs) -> None:
    if isinstance(args.spec, DataSpec):
        prepare_dataset(stage, args.spec, args.out)
    else:
        prepare_own(stage, args.spec, args.out)
    for rows in args.smaller or ():
        write_smaller(args.out, rows, isinstance(args.spec, OwnDataSpec) and args.spec.labels)


def prepare_dataset(stage: Stage, spec: DataSpec, out: Path) -> None:
    with unchanged(stage, datasets.local_files(spec)):
        datasets.get_dataset(spec.name).prepare(spec, out)


def prepare_own(stage: Stage, spec: OwnDataSpec, out: Path) -> None:
    with unchanged(stage, user.local_files(spec)):
        user.prepare(spec, out)


def parse(stage: Stage, args: ParseArgs) -> None:
    with unchanged(stage, sources.local_files(args.spec)):
        parsing.parse_corpus(args.spec, args.out)


def mine(stage: Stage, args: MineArgs) -> None:
    mining.mine_corpus(args.phrases, args.out)


def split(stage: Stage, args: SplitArgs) -> None:
    with unchanged(stage, sources.local_files(args.spec)):
        splits.split_corpus(args.spec, args.clusters, args.out)
