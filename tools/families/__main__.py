"""python -m tools.families [MODEL_TYPE ...] tries these, or all, and writes their table."""

import contextlib
import io
import os
import sys
import tempfile
import traceback
import warnings
from multiprocessing import get_context
from pathlib import Path

import torch
import transformers

from tools.families.miniatures import language_models
from tools.families.table import read_table, write_table
from tools.families.trial import METHODS, try_family


def main(asked: list[str]) -> int:
    known, failed = language_models(), []
    outcomes = {family: each for family, each in read_table().items() if family in known}
    with get_context("fork").Pool(len(os.sched_getaffinity(0)), maxtasksperchild=20) as pool:
        for family, result in pool.imap_unordered(_quietly, asked or known):
            print(family, result, flush=True)
            if isinstance(result, str):
                failed.append(family)
                outcomes.pop(family, None)
            else:
                outcomes[family] = result
    write_table(list(METHODS), outcomes)
    if failed:
        print(f"Wrong or crashed, and left out of the table: {' '.join(failed)}")
    return 1 if failed else 0


def _quietly(family: str) -> tuple[str, tuple[str, ...] | str]:
    """Its outcomes, or the end of a traceback."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        try:
            return family, try_family(family, Path(folder))
        except Exception:
            return family, traceback.format_exc(-3)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
