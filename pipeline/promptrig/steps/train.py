"""Train and test a stage's runs, one after another."""

import gc
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from promptrig.config.stages import Job, Stage
from promptrig.console import say
from promptrig.environment import state_folder
from promptrig.files import file_hash, write_json
from promptrig.runs.execution import Execution
from promptrig.runs.folder import RECORD, RunFolder
from promptrig.runs.unfinished import RunState, StageState, stage_state
from promptrig.tracking.live import watched
from promptrig.tracking.mirror import mirror_runs
from promptrig.training import stopping


def run(stage: Stage) -> None:
    run_jobs([Job.model_validate(job) for job in stage.args["jobs"]], stage)


def run_jobs(jobs: Sequence[Job], stage: Stage) -> None:
    """The receipt stands for the runs: a table depends on a folder of receipts, however many."""
    receipt = Path(stage.args["receipt"])
    with stopping.on_signals(), stage_state(stage, receipt) as state:
        runs = [_run_job(job, stage, state) for job in jobs]
        write_json(receipt, {run.spec.name: file_hash(run.path / RECORD) for run in runs})


def _run_job(job: Job, stage: Stage, state: StageState) -> RunFolder:
    module, _, name = stage.args["task"].rpartition(".")
    task = getattr(import_module(module), name)(job.data, job.spec)
    source = RunFolder.open(job.init_from) if job.init_from else None
    execution = Execution(task, stage.code, source)
    with state.run(job, execution.record["key"]) as kept:
        finished = kept.finished() or _execute(execution, job, kept)
    mirror_runs([finished])
    metric = job.spec.metric
    score, baseline = finished.metrics[metric], finished.record["baseline"][metric]
    say(f"{job.spec.name}: {metric} {score:.2f} (trivial baseline {baseline:.2f})")
    for warning in finished.warnings:
        say(f"Warning: {warning}")
    # A model's modules refer to each other, and the next job needs their memory.
    del execution
    gc.collect()
    return finished


def _execute(execution: Execution, job: Job, kept: RunState) -> RunFolder:
    cache = state_folder() / "encoder_cache"
    with watched(execution.record, execution.history) as watcher:
        finished = execution.run(job.out, job.keep_weights, cache, kept.folder)
        kept.keep(finished)
        watcher.finish(finished)
    return finished
