"""QQP (Iyer, Dandekar and Csernai, 2017): do two Quora questions ask the same?"""

from pathlib import Path

from promptrig.config.data_specs import DataSpec
from promptrig.data.drawing import share_of
from promptrig.data.glue import PairTask, pair_rows
from promptrig.data.pool import Ledger, describe, pooled, size_notes, write_splits
from promptrig.data.sources import QQP_FILES
from promptrig.files import staged_folder

TASK = PairTask(
    hub_config="qqp",
    noun="question",
    files=QQP_FILES,
    file_columns=("question1", "question2", "is_duplicate"),
    hub_columns=("question1", "question2", "label"),
)
OFFICIAL_ROWS = 363_846 + 40_430
HELD_OUT_SHARE = 0.1


def prepare(spec: DataSpec, out: Path) -> None:
    ledger = Ledger()
    rows = pair_rows(TASK, spec, ledger)
    with pooled(rows, spec.data_seed, ledger) as pool, staged_folder(out) as draft:
        train = pool.part("train")
        held_out = share_of(len(train), HELD_OUT_SHARE)
        # GLUE keeps the labels of its test set secret, so its dev set takes that place.
        splits = {
            "train": train[held_out:],
            "validation": train[:held_out],
            "test": pool.part("validation"),
        }
        notes = size_notes("QQP", OFFICIAL_ROWS, spec, ledger)
        description = describe("QQP", spec)
        write_splits(draft, pool, splits, spec, ledger, description=description, notes=notes)
