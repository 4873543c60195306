"""MRPC (Dolan and Brockett, 2005): do two news sentences say the same?"""

from pathlib import Path

from promptrig.config.data_specs import DataSpec
from promptrig.data.glue import PairTask, pair_rows
from promptrig.data.pool import Ledger, describe, pooled, size_notes, write_splits
from promptrig.data.prepared import SPLITS
from promptrig.data.sources import MRPC_FILES
from promptrig.files import staged_folder

TASK = PairTask(
    hub_config="mrpc",
    noun="sentence",
    files=MRPC_FILES,
    file_columns=("#1 String", "#2 String", "Quality"),
    hub_columns=("sentence1", "sentence2", "label"),
    files_end_in_text=True,
)
OFFICIAL_ROWS = 3_668 + 408 + 1_725


def prepare(spec: DataSpec, out: Path) -> None:
    ledger = Ledger()
    rows = pair_rows(TASK, spec, ledger)
    with pooled(rows, spec.data_seed, ledger) as pool, staged_folder(out) as draft:
        splits = {split: pool.part(split) for split in SPLITS}
        notes = size_notes("MRPC", OFFICIAL_ROWS, spec, ledger)
        description = describe("MRPC", spec)
        write_splits(draft, pool, splits, spec, ledger, description=description, notes=notes)
