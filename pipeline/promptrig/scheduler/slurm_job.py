"""What a Slurm job does: one attempt, again after each requeue, until it has a result."""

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

# What submitit has Slurm send before a time limit.
WARNING = signal.SIGUSR2
# Slurm signals the job's processes one by one, and the command may be first to go.
SIGNAL_SECONDS = 1


@dataclass
class StageJob(Checkpointable):
    folder: Path

    def __call__(self) -> None:
        attempt = Attempt.open(self.folder)
        if attempt.status() is not None:
            return
        os.environ.setdefault("OMP_NUM_THREADS", os.environ["SLURM_CPUS_PER_TASK"])
        # submitit would requeue at once, which ends the command before it has its checkpoint.
        requeue: Any = signal.getsignal(WARNING)
        worker = Worker(attempt, forward_signals=True)
        status = worker.run()
        if status > 128 and not worker.signals:
            time.sleep(SIGNAL_SECONDS)
        if status == 0 or not worker.signals:
            attempt.end(status)
        elif WARNING in worker.signals:
            requeue(WARNING, None)
        else:
            # Slurm is cancelling the job or requeuing it, and only squeue knows which.
            sys.exit(status)
