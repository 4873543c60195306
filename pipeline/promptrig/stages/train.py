"""Train and test a stage's runs, one after another."""

import gc
from collections.abc import Callable, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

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

# Runs a job's own search. It is an argument, so that the search's code is no part of the
# fingerprint of a stage without one.
Choose = Callable[[Job, Stage, StageState], dict[str, Any]]
# A transfer has its own values of these, and takes its source's other searched settings.
OF_A_TRANSFER = ("learning_rate", "epochs", "batch_size")


def train(stage: Stage, args: TrainArgs, choose: Choose) -> None:
    _run_jobs(args.jobs, stage, args.receipt, choose)


def train_domains(stage: Stage, args: DomainArgs, choose: Choose) -> None:
    jobs: list[Job] = []
    if args.source:
        domains = list(read_json(args.source.data / "domains.json"))
        if args.transfer:
            pairs = permutations(domains, 2)
            jobs = [_between(args.source, args.transfer, *pair) for pair in pairs]
        else:
            jobs = [args.source.in_domain(domain) for domain in domains]
    # DVC warns of an empty output, which is what a task without domains would leave.
    write_json(args.out / "runs.json", [job.spec.name for job in jobs])
    _run_jobs(jobs, stage, args.receipt, choose)


def runner_for(job: Job, stage: Stage) -> Runner:
    source = RunFolder.open(job.init_from) if job.init_from else None
    return Runner(TASKS[job.spec.task_type](job.data, job.spec), stage.code, source)


def encoder_cache() -> Path:
    return state_folder() / "encoder_cache"


def _between(source: Job, transfer: Job, start: str, end: str) -> Job:
    job = transfer.in_domain(end, source_task=f"{source.spec.task}-{start}")
    return job.model_copy(update={"init_from": source.in_domain(start).out})


def _run_jobs(jobs: Sequence[Job], stage: Stage, receipt: Path, choose: Choose) -> None:
    with stopping.on_signals(), stage_state(stage, receipt) as state:
        runs = []
        for job in jobs:
            searched = _searched_earlier(job)
            if job.search:
                searched |= choose(_with(job, searched), stage, state)
            runs.append(_run_job(_with(job, searched), searched, stage, state))
        write_json(receipt, {run.spec.name: file_hash(run.path / RECORD) for run in runs})


def _searched_earlier(job: Job) -> dict[str, Any]:
    """The settings that a search stage chose for this run, or for the source of this transfer."""
    if job.init_from:
        inherited = RunFolder.open(job.init_from, weights=False).record.get("searched", {})
        return {key: value for key, value in inherited.items() if key not in OF_A_TRANSFER}
    return dict(read_json(job.chosen)["chosen"][job.spec.search_name]) if job.chosen else {}


def _with(job: Job, settings: dict[str, Any]) -> Job:
    return job.model_copy(update={"spec": job.spec.model_copy(update=settings)})


def _run_job(job: Job, searched: dict[str, Any], stage: Stage, state: StageState) -> RunFolder:
    runner = runner_for(job, stage)
    runner.record["searched"] = searched
    with state.run(job, runner.checkpoint_key) as kept:
        finished = kept.finished(runner.record["key"]) or _execute(runner, job, kept)
    mirror_runs([finished])
    # A pilot's run is not tested.
    if (metric := job.spec.metric) in finished.metrics and not finished.error:
        score, baseline = finished.metrics[metric], finished.record["baseline"][metric]
        say(f"{job.spec.name}: {metric} {score:.2f} (trivial baseline {baseline:.2f})")
    for warning in finished.warnings:
        say(f"Warning: {warning}")
    # A model's modules refer to each other, and the next job needs their memory.
    del runner
    gc.collect()
    return finished


def _execute(runner: Runner, job: Job, kept: RunState) -> RunFolder:
    with watched(runner.record, runner.history) as watcher:
        finished = runner.run(job.out, job.keep_weights, encoder_cache(), kept.folder)
        kept.keep(finished)
        watcher.finish(finished)
    return finished
