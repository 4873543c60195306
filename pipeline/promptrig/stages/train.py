"""Train and test a stage's runs, one after another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

from promptrig.console import say
from promptrig.files import file_hash, read_json, write_json
from promptrig.runs.base import BaseRunner
from promptrig.runs.folder import RECORD, WEIGHTS, RunFolder
from promptrig.runs.workdir import StageState, Workplace, link_folder, stage_state
from promptrig.schema import DomainArgs, Job, Stage, TrainArgs
from promptrig.stages.dvc_cache import earlier_outputs
from promptrig.stages.jobs import encoder_cache, run_job
from promptrig.stages.search import choose
from promptrig.tracking.mirror import mirror_runs

# A transfer has its own values of these, and takes its source's other searched settings.
OF_A_TRANSFER = ("learning_rate", "epochs", "batch_size")


def train(stage: Stage, args: TrainArgs) -> None:
    if args.empty:  # DVC warns of an empty output.
        write_json(args.empty / "runs.json", [])
    _run_jobs(args.jobs, stage, args.receipt)


def train_domains(stage: Stage, args: DomainArgs) -> None:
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
    _run_jobs(jobs, stage, args.receipt)


def _between(source: Job, transfer: Job, start: str, end: str) -> Job:
    job = transfer.in_domain(end, source_task=f"{source.spec.task}-{start}")
    return job.model_copy(update={"init_from": source.in_domain(start).out})


def _run_jobs(jobs: Sequence[Job], stage: Stage, receipt: Path) -> None:
    with stage_state(stage, receipt) as state:
        runs, earlier = [], _earlier_runs(receipt)
        for job in jobs:
            searched = _searched_earlier(job)
            if job.search:
                searched |= choose(job.with_settings(searched))
            job = job.with_settings(searched)
            lock = partial(_workplace, state, job, earlier)
            runs.append(run := run_job(job, lock, encoder_cache(), searched, live=True))
            mirror_runs([run])
            _announce(run)
        write_json(receipt, {run.spec.name: file_hash(run.path / RECORD) for run in runs})


def _searched_earlier(job: Job) -> dict[str, Any]:
    """The settings that a search stage chose for this run, or for the source of this transfer."""
    if job.init_from:
        inherited = RunFolder.open(job.init_from, weights=False).record.searched
        return {key: value for key, value in inherited.items() if key not in OF_A_TRANSFER}
    return dict(read_json(job.chosen)["chosen"][job.spec.search_name]) if job.chosen else {}


def _earlier_runs(receipt: Path) -> dict[str, dict[str, Path]]:
    """By key, the files of the stage's runs from last time, as far as DVC's cache has them all."""
    folders: dict[Path, dict[str, Path]] = {}
    for path, cached in earlier_outputs(receipt).items():
        folders.setdefault(path.parent, {})[path.name] = cached
    whole = (f for f in folders.values() if RECORD in f and all(map(Path.exists, f.values())))
    return {read_json(files[RECORD])["key"]: files for files in whole}


@contextmanager
def _workplace(
    state: StageState, job: Job, earlier: dict[str, dict[str, Path]], runner: BaseRunner
) -> Iterator[Workplace]:
    with state.run(job, runner.checkpoint_key) as folder:
        place, files = Workplace(folder, job.out, runner.record.key), earlier.get(runner.record.key)
        if files and (not job.spec.epochs or job.keep_weights == (WEIGHTS in files)):
            link_folder(files, job.out)
            place.keep(job.keep_weights)
        yield place


def _announce(run: RunFolder) -> None:
    record, metric = run.record, run.spec.metric
    # A pilot's run is not tested.
    if metric in record.metrics and not record.error:
        score, baseline = record.metrics[metric], record.baseline[metric]
        say(f"{run.spec.name}: {metric} {score:.2f} (trivial baseline {baseline:.2f})")
    # With an axis, a stage has several runs.
    whose = f"{run.spec.name}: " if run.spec.cell else ""
    for warning in record.warnings:
        say(f"Warning: {whose}{warning}")
