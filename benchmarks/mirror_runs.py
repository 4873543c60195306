"""Time MLflow's first use, and mirroring 100 copies of a run: mirror_runs.py RUN_FOLDER."""

import os
import sys
import tempfile
import time
from pathlib import Path

from promptrig.runs.folder import RunFolder
from promptrig.tracking.mirror import mirror_runs


def main() -> None:
    run = RunFolder.open(Path(sys.argv[1]).resolve())
    copies = [
        RunFolder(run.path, run.record.model_copy(update={"key": str(number)}))
        for number in range(100)
    ]
    steps = {
        "import MLflow, create the store, add one run": [run],
        "add 100 runs": copies,
        "find that all 100 are there": copies,
    }
    with tempfile.TemporaryDirectory() as project:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        os.environ["DVC_ROOT"] = project
        for label, runs in steps.items():
            wall, processor = time.perf_counter(), time.process_time()
            mirror_runs(runs)
            wall, processor = time.perf_counter() - wall, time.process_time() - processor
            print(f"{label}: {processor:.1f} CPU s, {wall:.1f} s")


if __name__ == "__main__":
    main()
