"""The stage that searches a method's settings, and the search that precedes a transfer."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from promptrig.console import say
from promptrig.files import file_hash, read_json, scratch_folder, write_json, write_text
from promptrig.record import RunRecord
from promptrig.runs.workdir import Workplace, shared_trial, stage_state
from promptrig.schema import CHOSEN, Job, SearchArgs, Stage
from promptrig.search import FORMAT, Search, Settings, run_search
from promptrig.specs import OF_MEMORY, RunSpec

if TYPE_CHECKING:
    from promptrig.runs.base import BaseRunner


def search(stage: Stage, args: SearchArgs) -> None:
    jobs = list(args.jobs)
    if args.domains:
        jobs += [
            job.in_domain(name) for job in jobs for name in read_json(job.data / "domains.json")
        ]
    with stage_state(stage, args.receipt):
        chosen = {job.spec.search_name: choose(job) for job in jobs}
        write_json(args.out / CHOSEN, {"format": FORMAT, "chosen": chosen})
        write_json(
            args.receipt, {path.name: file_hash(path) for path in sorted(args.out.iterdir())}
        )


def choose(job: Job) -> Settings:
    """Run the job's search, store its record, and return the winning settings."""
    # This is slow to import, and a stage without a search only writes its two files.
    from promptrig.tracking.mirror import mirror_searches

    assert job.search and job.search_file
    rows = read_json(job.data / "manifest.json")["splits"]["train"]["rows"]
    twins = [(twin.spec, twin.search) for twin in job.twins if twin.search]
    found = run_search(job.spec, job.search, rows, partial(_train_trial, job), twins)
    write_text(job.search_file, found.model_dump_json(exclude_none=True))
    mirror_searches([found])
    _announce(found)
    return found.chosen


def _train_trial(job: Job, spec: RunSpec) -> tuple[RunRecord, list[dict[str, float]]]:
    from promptrig.stages.jobs import encoder_cache, run_job

    @contextmanager
    def workplace(runner: "BaseRunner") -> Iterator[Workplace]:
        key = runner.checkpoint_key if spec.loss_only else runner.key_without(OF_MEMORY)
        with shared_trial(key) as folder:
            yield Workplace(folder, trial.out)

    with scratch_folder() as scratch:
        trial = job.model_copy(update={"spec": spec, "parent": scratch, "keep_weights": False})
        run = run_job(trial, workplace, encoder_cache())
        say(f"{spec.name}, learning_rate {spec.learning_rate:g}: {_outcome(run.record)}")
        return run.record, run.history()


def _outcome(record: RunRecord) -> str:
    if record.error:
        return record.error
    training, metric = record.training, record.config.metric
    scored = f" and {metric} {record.validation[metric]:.2f}" if record.validation else ""
    loss = training.validation_cross_entropy
    return f"validation cross-entropy {loss:.3f}{scored} after {training.steps} steps"


def _announce(found: Search) -> None:
    settings = ", ".join(f"{key} {value}" for key, value in found.chosen.items())
    say(f"{found.spec.search_name}: the search chose {settings}.")
    for warning in found.warnings():
        say(f"Warning: {warning}")
