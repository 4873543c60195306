"""Train and test a stage's runs, one after another."""

import gc
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from promptrig.console import say
from promptrig.environment import state_folder
from promptrig.files import file_hash, read_json, write_json
from promptrig.runs.folder import RECORD, RunFolder
from promptrig.runs.runner import Runner
from promptrig.runs.workdir import RunState, StageState, stage_state
from promptrig.schema import DomainArgs, Job, Stage, TrainArgs
from promptrig.tasks import TASKS
from promptrig.tracking.live import watched
from promptrig.tracking.mirror import mirror_runs
from promptrig.training import stopping


def train(stage: Stage, args: TrainArgs) -> None:
    _run_jobs(args.jobs, stage, args.receipt)


def _run_jobs(jobs: Sequence[Job], stage: Stage, receipt: Path) -> None:
    with stopping.on_signals(), stage_state(stage, receipt) as state:
        runs = [_run_job(job, stage, state) for job in jobs]
        write_json(receipt, {train.spec.name: file_hash(train.path / RECORD) for train in runs})


def _run_job(job: Job, stage: Stage, state: StageState) -> RunFolder:
    task = TASKS[job.spec.task_type](job.data, job.spec)
    source = RunFolder.open(job.init_from) if job.init_from else None
    runner = Runner(task, stage.code, source)
    with state.run(job, runner.record["key"]) as kept:
        finished = kept.finished() or _execute(runner, job, kept)
    mirror_runs([finished])
    metric = job.spec.metric
    score, baseline = finished.metrics[metric], finished.record["baseline"][metric]
    say(f"{job.spec.name}: {metric} {score:.2f} (trivial baseline {baseline:.2f})")
    for warning in finished.warnings:
        say(f"Warning: {warning}")
    # A model's modules refer to each other, and the next job needs their memory.
    del runner
    gc.collect()
    return finished


def _execute(runner: Runner, job: Job, kept: RunState) -> RunFolder:
    cache = state_folder() / "encoder_cache"
    with watched(runner.record, runner.history) as watcher:
        finished = runner.run(job.out, job.keep_weights, cache, kept.folder)
        kept.keep(finished)
        watcher.finish(finished)
    return finished


def train_domains(stage: Stage, args: DomainArgs) -> None:
    jobs: list[Job] = []
    if args.source:
        domains = list(read_json(args.source.data / "domains.json"))
        if args.transfer:
            pairs = permutations(domains, 2)
            jobs = [_between(args.source, args.transfer, *pair) for pair in pairs]
        else:
            jobs = [_in_domain(args.source, domain) for domain in domains]
    # DVC warns of an empty output, which is what a task without domains would leave.
    write_json(args.out / "runs.json", [job.spec.name for job in jobs])
    _run_jobs(jobs, stage, args.receipt)


def _in_domain(job: Job, domain: str, **changes: str) -> Job:
    spec = job.spec.model_copy(update={"variant": domain, **changes})
    return job.model_copy(update={"spec": spec, "data": job.data / "domains" / domain})


def _between(source: Job, transfer: Job, start: str, end: str) -> Job:
    job = _in_domain(transfer, end, source_task=f"{source.spec.task}-{start}")
    return job.model_copy(update={"init_from": _in_domain(source, start).out})
