"""The table of built-in data sets.

To add one, write a module with `prepare` and `local_files` (`xsum` is a short example) and give it
a line in `DATASETS`. The plan imports every such module, so import heavy libraries in functions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from promptrig.data.datasets import domains, glue, qrecc, xsum
from promptrig.errors import UserError, suggestion
from promptrig.specs import DataSpec


@dataclass(frozen=True)
class DatasetEntry:
    title: str
    # Writes the prepared format to the given folder.
    prepare: Callable[[DataSpec, Path], None]
    # The existing local files that `prepare` reads, which the plan hashes.
    local_files: Callable[[DataSpec], list[Path]]
    # The key and the title of the trivial baseline's row in result tables.
    baseline_key: str
    baseline_title: str
    # Their number, if its targets are labels.
    labels: int = 0


DATASETS = {
    "qrecc": DatasetEntry(
        title="QReCC",
        prepare=qrecc.prepare,
        local_files=qrecc.local_files,
        baseline_key="copy_question",
        baseline_title="Copy the question",
    ),
    "xsum": DatasetEntry(
        title="XSum",
        prepare=xsum.prepare,
        local_files=xsum.local_files,
        baseline_key="first_sentence",
        baseline_title="First sentence",
    ),
    "domains": DatasetEntry(
        title="News domains",
        prepare=domains.prepare,
        local_files=domains.local_files,
        baseline_key="first_sentence",
        baseline_title="First sentence",
    ),
    "qqp": DatasetEntry(
        title="QQP",
        prepare=glue.prepare_qqp,
        local_files=glue.qqp_files,
        baseline_key="always_same",
        baseline_title='Always "same"',
        labels=2,
    ),
    "mrpc": DatasetEntry(
        title="MRPC",
        prepare=glue.prepare_mrpc,
        local_files=glue.mrpc_files,
        baseline_key="always_same",
        baseline_title='Always "same"',
        labels=2,
    ),
}


def get_dataset(name: str) -> DatasetEntry:
    if name not in DATASETS:
        raise UserError(f"There is no data set named {name}. {suggestion(name, DATASETS)}")
    return DATASETS[name]


def local_files(spec: DataSpec) -> list[Path]:
    """The existing local files that preparing `spec` reads."""
    return get_dataset(spec.name).local_files(spec)
