"""QReCC (Anantha et al., 2021): rewrite a question so that it needs no conversation."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from promptrig.config.data_specs import DataSpec
from promptrig.data import downloads
from promptrig.data.drawing import draw, share_of
from promptrig.data.pool import Ledger, describe, pooled, size_notes, write_splits
from promptrig.data.prepared import SPLITS, Row
from promptrig.data.readers import Record, json_array
from promptrig.data.sources import QRECC_FILES
from promptrig.errors import UserError
from promptrig.files import staged_folder

URL = (
    "https://github.com/apple/ml-qrecc/raw/cf44d03cb6676f7414471cec509d4a6c6858b0d3"
    "/dataset/qrecc_data.zip"
)
CHECKSUM = "md5:f88fcc7ef3678cd6312080389c8abd67"
OFFICIAL_ROWS = 63_501 + 16_451
HELD_OUT_SHARE = 0.1
SEPARATOR = " | "


def prepare(spec: DataSpec, out: Path) -> None:
    ledger = Ledger()
    with pooled(_rows(spec, ledger), spec.data_seed, ledger) as pool, staged_folder(out) as draft:
        splits = {split: pool.part(split) for split in SPLITS}
        notes = size_notes("QReCC", OFFICIAL_ROWS, spec, ledger)
        if spec.history_only:
            notes.append("Only turns that have a history are used.")
        description = describe("QReCC", spec)
        write_splits(draft, pool, splits, spec, ledger, description=description, notes=notes)


def source_text(question: str, history: list[str]) -> str:
    """The newest words first, so that truncation cuts the oldest and never the question."""
    return SEPARATOR.join([question, *reversed(history)])


def _rows(spec: DataSpec, ledger: Ledger) -> Iterator[tuple[str, Row]]:
    for official_split, name in QRECC_FILES.items():
        turns = _turns(spec, name, ledger)
        # Conversation numbers restart in each file.
        groups = [f"{official_split}-{turn.text('Conversation_no')}" for turn in turns]
        held_out = _held_out(set(groups), spec.data_seed) if official_split == "train" else set()
        for turn, group in zip(turns, groups, strict=True):
            ledger.read += 1
            question, rewrite = turn.text("Question"), turn.text("Rewrite")
            history = [utterance for utterance in turn.texts("Context") if utterance]
            if not question or not rewrite:
                ledger.dropped["empty text"] += 1
            elif spec.history_only and not history:
                ledger.dropped["no history"] += 1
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
    shuffled = sorted(conversations, key=lambda conversation: draw(seed, conversation))
    return set(shuffled[: share_of(len(shuffled), HELD_OUT_SHARE)])


def _turns(spec: DataSpec, name: str, ledger: Ledger) -> list[Record]:
    if spec.origin != "download":
        return list(json_array(ledger.local_file(spec, name)))
    ledger.inputs[URL] = CHECKSUM
    wanted = Path(name).name
    with zipfile.ZipFile(downloads.fetch(URL, CHECKSUM)) as archive, TemporaryDirectory() as folder:
        for member in archive.namelist():
            if Path(member).name == wanted:
                return list(json_array(Path(archive.extract(member, folder))))
    raise UserError(f"{URL} holds no {wanted}. Set `data_dir` to a folder that has {name}.")
