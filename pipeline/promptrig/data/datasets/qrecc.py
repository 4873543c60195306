"""QReCC (Anantha et al., 2021): rewrite a question so that it needs no conversation."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from promptrig.data.datasets.common import (
    Record,
    describe,
    input_file,
    json_array,
    note_size,
    shuffled,
    write_splits,
)
from promptrig.data.origins import existing_files, fetch
from promptrig.data.prepared import ReadLog, Row
from promptrig.data.splitting import share_of, shuffle_key
from promptrig.errors import UserError
from promptrig.specs import DataSpec

QRECC_FILES = {"train": "qrecc/qrecc_train.json", "test": "qrecc/qrecc_test.json"}
URL = (
    "https://github.com/apple/ml-qrecc/raw/cf44d03cb6676f7414471cec509d4a6c6858b0d3"
    "/dataset/qrecc_data.zip"
)
CHECKSUM = "md5:f88fcc7ef3678cd6312080389c8abd67"
OFFICIAL_ROWS = 63_501 + 16_451
VALIDATION_SHARE = 0.1
SEPARATOR = " | "


def prepare(spec: DataSpec, out: Path) -> None:
    log = ReadLog(describe("QReCC", spec))
    with shuffled(_rows(spec, log), spec.data_seed, log) as rows:
        note_size(log, spec, "QReCC", OFFICIAL_ROWS)
        if spec.history_only:
            log.notes.append("Only turns that have a history are used.")
        write_splits(out, rows, spec, log)


def local_files(spec: DataSpec) -> list[Path]:
    return existing_files(spec.origin, spec.data_dir, QRECC_FILES.values())


def source_text(question: str, history: list[str]) -> str:
    """The newest turns come first, so that truncation removes the oldest and not the question."""
    return SEPARATOR.join([question, *reversed(history)])


def _rows(spec: DataSpec, log: ReadLog) -> Iterator[tuple[str, Row]]:
    for official_split, name in QRECC_FILES.items():
        turns = _turns(spec, name, log)
        # Conversation numbers restart in each file.
        groups = [f"{official_split}-{turn.text('Conversation_no')}" for turn in turns]
        held_out = _held_out(set(groups), spec.data_seed) if official_split == "train" else set()
        for turn, group in zip(turns, groups, strict=True):
            log.read += 1
            question, rewrite = turn.text("Question"), turn.text("Rewrite")
            history = [utterance for utterance in turn.texts("Context") if utterance]
            if not question or not rewrite:
                log.dropped["empty text"] += 1
            elif spec.history_only and not history:
                log.dropped["no history"] += 1
            else:
                row = {
                    "id": f"{group}-{turn.text('Turn_no')}",
                    "source": source_text(question, history),
                    "target": rewrite,
                    "baseline": question,
                    "group": group,
                }
                yield "validation" if group in held_out else official_split, row


def _held_out(conversations: set[str], seed: int) -> set[str]:
    order = sorted(conversations, key=lambda conversation: shuffle_key(seed, conversation))
    return set(order[: share_of(len(order), VALIDATION_SHARE)])


def _turns(spec: DataSpec, name: str, log: ReadLog) -> list[Record]:
    if spec.origin != "download":
        return list(json_array(input_file(spec, name, log)))
    log.inputs[URL] = CHECKSUM
    wanted = Path(name).name
    with zipfile.ZipFile(fetch(URL, CHECKSUM)) as archive, TemporaryDirectory() as folder:
        for member in archive.namelist():
            if Path(member).name == wanted:
                return list(json_array(Path(archive.extract(member, folder))))
    raise UserError(f"{URL} holds no {wanted}. Set `data_dir` to a folder that has {name}.")
