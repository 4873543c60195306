"""Holding a stage to the data files that the plan saw."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from promptrig.config.stages import Stage, input_hashes
from promptrig.errors import UserError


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
