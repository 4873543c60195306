"""GLUE's paraphrase tasks: do two texts say the same?

MRPC (Dolan and Brockett, 2005) has news sentences, and QQP (Iyer, Dandekar and Csernai, 2017) has
Quora questions.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from promptrig.data.datasets.common import (
    Record,
    describe,
    hub_rows,
    input_file,
    note_size,
    shuffled,
    tsv,
    write_splits,
)
from promptrig.data.origins import existing_files, hub_dataset
from promptrig.data.prepared import ReadLog, Row
from promptrig.data.splitting import share_of
from promptrig.errors import UserError
from promptrig.specs import DataSpec

HUB_NAME = "nyu-mll/glue"
HUB_REVISION = "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c"
LABEL_WORDS = {"1": "same", "0": "different"}
UNLABELLED = "-1"
QQP_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class PairTask:
    title: str
    official_rows: int
    # What the source calls each text: "sentence 1: ... sentence 2: ...".
    noun: str
    # The file of each of GLUE's splits that has labels.
    files: Mapping[str, str]
    # Columns are listed as first text, second text, label.
    file_columns: tuple[str, str, str]
    hub_config: str
    hub_columns: tuple[str, str, str]
    files_end_in_text: bool = False


MRPC = PairTask(
    title="MRPC",
    official_rows=3_668 + 408 + 1_725,
    noun="sentence",
    files={
        "train": "mrpc/train.tsv",
        "validation": "mrpc/dev.tsv",
        # GLUE's own test.tsv has no labels.
        "test": "mrpc/msr_paraphrase_test.txt",
    },
    file_columns=("#1 String", "#2 String", "Quality"),
    hub_config="mrpc",
    hub_columns=("sentence1", "sentence2", "label"),
    files_end_in_text=True,
)
QQP = PairTask(
    title="QQP",
    official_rows=363_846 + 40_430,
    noun="question",
    files={"train": "qqp/train.tsv", "validation": "qqp/dev.tsv"},
    file_columns=("question1", "question2", "is_duplicate"),
    hub_config="qqp",
    hub_columns=("question1", "question2", "label"),
)


def prepare_mrpc(spec: DataSpec, out: Path) -> None:
    log = ReadLog(describe(MRPC.title, spec))
    with shuffled(_pair_rows(MRPC, spec, log), spec.data_seed, log) as rows:
        note_size(log, spec, MRPC.title, MRPC.official_rows)
        write_splits(out, rows, spec, log)


def prepare_qqp(spec: DataSpec, out: Path) -> None:
    log = ReadLog(describe(QQP.title, spec))
    with shuffled(_pair_rows(QQP, spec, log), spec.data_seed, log) as rows:
        note_size(log, spec, QQP.title, QQP.official_rows)
        train = rows.part("train")
        held_out = share_of(len(train), QQP_VALIDATION_SHARE)
        # GLUE keeps the labels of its test set secret, so its dev set takes that place.
        splits = {
            "train": train[held_out:],
            "validation": train[:held_out],
            "test": rows.part("validation"),
        }
        write_splits(out, rows, spec, log, splits)


def mrpc_files(spec: DataSpec) -> list[Path]:
    return existing_files(spec.origin, spec.data_dir, MRPC.files.values())


def qqp_files(spec: DataSpec) -> list[Path]:
    return existing_files(spec.origin, spec.data_dir, QQP.files.values())


def _pair_rows(task: PairTask, spec: DataSpec, log: ReadLog) -> Iterator[tuple[str, Row]]:
    """Every labelled pair with its split in GLUE."""
    columns = task.hub_columns if spec.origin == "download" else task.file_columns
    for split, reader in _readers(task, spec, log).items():
        for number, pair in enumerate(reader):
            log.read += 1
            first, second, label = map(pair.text, columns)
            if label == UNLABELLED:
                log.dropped["unlabelled"] += 1
            elif label not in LABEL_WORDS:
                raise UserError(f"{pair.place}: `{columns[2]}` must be 0 or 1, not {label!r:.40}.")
            elif not first or not second:
                log.dropped["empty text"] += 1
            else:
                row = {
                    "id": f"{split}-{number}",
                    "source": f"{task.noun} 1: {first} {task.noun} 2: {second}",
                    "target": LABEL_WORDS[label],
                    "baseline": "same",
                }
                yield split, row


def _readers(task: PairTask, spec: DataSpec, log: ReadLog) -> dict[str, Iterator[Record]]:
    if spec.origin != "download":
        return {
            split: tsv(input_file(spec, name, log), ends_in_text=task.files_end_in_text)
            for split, name in task.files.items()
        }
    hub = hub_dataset(HUB_NAME, task.hub_config, HUB_REVISION)
    name = f"{HUB_NAME}/{task.hub_config}"
    log.inputs[name] = HUB_REVISION
    return {split: hub_rows(f"{name} {split}", hub[split]) for split in task.files}
