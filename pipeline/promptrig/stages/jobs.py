"""The one way to run a job, for a stage, a search's trial and `promptrig train`."""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from promptrig.console import say
from promptrig.environment import state_folder
from promptrig.fingerprint import fingerprint
from promptrig.plan.code import run_code
from promptrig.runs.base import BaseRunner
from promptrig.runs.folder import RunFolder, write_record
from promptrig.runs.plain import PlainRunner
from promptrig.runs.runner import Runner
from promptrig.runs.workdir import Workplace
from promptrig.schema import Job
from promptrig.scoring import Scorer, as_planned
from promptrig.tasks import TASKS
from promptrig.tracking.live import watched

# It locks the place in which the run that a runner has been set up for will work.
Lock = Callable[[BaseRunner], AbstractContextManager[Workplace]]


def encoder_cache() -> Path:
    return state_folder() / "encoder_cache"


def run_job(
    job: Job,
    lock: Lock,
    cache: Path | None = None,
    searched: dict[str, Any] | None = None,
    live: bool = False,
) -> RunFolder:
    """Train and predict, unless an earlier attempt has, and then score. MLflow may watch `live`."""
    spec = job.spec if job.spec.trial is not None else as_planned(job.spec, job.out)
    source = RunFolder.open(job.init_from) if job.init_from else None
    kind = Runner if spec.backbone else PlainRunner
    runner = kind(TASKS[spec.task_type](job.data, spec), fingerprint(run_code(spec)), source)
    runner.record.searched = searched or {}
    watching = watched(runner.record, runner.history) if live else nullcontext()
    with lock(runner) as place, watching as watcher:
        if not (run := place.finished(job.keep_weights)):
            run = runner.run(place.out, job.keep_weights, cache, place.folder)
            # Before scoring, so that a fault in a plug-in's metric costs no training.
            place.keep(job.keep_weights)
        elif spec.trial is None:
            say(f"{spec.name}: finished by an earlier attempt, so it does not train again.")
        run = Scorer([job.data]).judged(run, spec)
        write_record(run.path, run.record)
        if watcher:
            watcher.finish(run)
    for note in run.record.metric_notes:
        say(note)
    # A model's modules refer to each other, and the next job needs their memory.
    gc.collect()
    return run
