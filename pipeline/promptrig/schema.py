"""What the plan writes for each stage. A stage depends on its own file of the plan alone."""

from pathlib import Path
from typing import Any

from promptrig.files import file_hash
from promptrig.specs import RunSpec, Spec

FORMAT = 1


class Stage(Spec):
    format: int = FORMAT
    # The module of `promptrig.steps` that does the work.
    step: str
    # The modules whose code decides the result, and the fingerprint of that code.
    modules: tuple[str, ...]
    code: str
    # The name and hash of each local data file that the stage reads.
    inputs: tuple[tuple[str, str], ...] = ()
    args: dict[str, Any]


class Job(Spec):
    """One run: where its data lies, and where its folder goes."""

    spec: RunSpec
    data: Path
    parent: Path
    init_from: Path | None = None
    keep_weights: bool = False

    @property
    def out(self) -> Path:
        return self.parent / self.spec.name


def input_hashes(files: list[Path]) -> tuple[tuple[str, str], ...]:
    # Without their folders, so that a moved or cloned project keeps its results.
    return tuple((path.name, file_hash(path)) for path in files)
