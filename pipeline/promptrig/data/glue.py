"""What MRPC and QQP share: labelled pairs from GLUE's TSV files or from the hub."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from promptrig.config.data_specs import DataSpec
from promptrig.data import downloads
from promptrig.data.pool import Ledger
from promptrig.data.prepared import Row
from promptrig.data.readers import Record, hub_rows, tsv
from promptrig.errors import UserError

HUB_NAME = "nyu-mll/glue"
HUB_REVISION = "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c"
LABEL_WORDS = {"1": "same", "0": "different"}
UNLABELLED = "-1"


@dataclass(frozen=True)
class PairTask:
    """Columns are listed as first text, second text, label."""

    hub_config: str
    noun: str
    files: Mapping[str, str]
    file_columns: tuple[str, str, str]
    hub_columns: tuple[str, str, str]
    files_end_in_text: bool = False


def pair_rows(task: PairTask, spec: DataSpec, ledger: Ledger) -> Iterator[tuple[str, Row]]:
    """Every labelled pair with its split in GLUE."""
    columns = task.hub_columns if spec.origin == "download" else task.file_columns
    for split, reader in _readers(task, spec, ledger).items():
        for number, pair in enumerate(reader):
            ledger.read += 1
            first, second, label = map(pair.text, columns)
            if label == UNLABELLED:
                ledger.dropped["unlabelled"] += 1
            elif label not in LABEL_WORDS:
                raise UserError(f"{pair.place}: `{columns[2]}` must be 0 or 1, not {label!r:.40}.")
            elif not first or not second:
                ledger.dropped["empty text"] += 1
            else:
                row = {
                    "id": f"{split}-{number}",
                    "source": f"{task.noun} 1: {first} {task.noun} 2: {second}",
                    "target": LABEL_WORDS[label],
                    "baseline": "same",
                }
                yield split, row


def _readers(task: PairTask, spec: DataSpec, ledger: Ledger) -> dict[str, Iterator[Record]]:
    if spec.origin != "download":
        return {
            split: tsv(ledger.local_file(spec, name), ends_in_text=task.files_end_in_text)
            for split, name in task.files.items()
        }
    hub = downloads.hub_dataset(HUB_NAME, task.hub_config, HUB_REVISION)
    name = f"{HUB_NAME}/{task.hub_config}"
    ledger.inputs[name] = HUB_REVISION
    return {split: hub_rows(f"{name} {split}", hub[split]) for split in task.files}
