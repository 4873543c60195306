"""The code inside a Slurm job: run one attempt, again after each requeue, until it has a result.

It is separate from `slurm`, so that only a command that submits a job imports submitit.
"""

import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from submitit.helpers import Checkpointable

from promptrig.scheduler.attempts import Attempt
from promptrig.scheduler.local import Worker

# submitit has Slurm send this shortly before the time limit.
TIME_LIMIT_SIGNAL = signal.SIGUSR2
# Slurm signals the job's processes one by one, so the command may die before this one hears.
SIGNAL_SECONDS = 1


@dataclass
class StageJob(Checkpointable):
    folder: Path

    def __call__(self) -> None:
        attempt = Attempt.open(self.folder)
        if attempt.status() is not None:
            return
        os.environ.setdefault("OMP_NUM_THREADS", os.environ["SLURM_CPUS_PER_TASK"])
        # submitit would requeue at once, and kill the command before it has saved a checkpoint.
        requeue: Any = signal.getsignal(TIME_LIMIT_SIGNAL)
        worker = Worker(attempt, forward_signals=True)
        with worker.listening():
            status = worker.run()
            if status > 128 and not worker.signals:
                time.sleep(SIGNAL_SECONDS)
            if status == 0 or not worker.signals:
                attempt.end(status)
            elif TIME_LIMIT_SIGNAL in worker.signals:
                requeue(TIME_LIMIT_SIGNAL, None)
            else:
                # Slurm is cancelling the job or requeuing it, and only squeue knows which.
                sys.exit(status)
