"""The stage that searches a method's settings, and the search that precedes a transfer."""

import gc
from functools import partial
from pathlib import Path
from typing import Any

from promptrig.console import say
from promptrig.errors import Diverged
from promptrig.files import file_hash, read_json, remove, write_json, write_text
from promptrig.runs.workdir import StageState, stage_state
from promptrig.schema import CHOSEN, Job, SearchArgs, Stage
from promptrig.search import FORMAT, Search, Settings, run_search
from promptrig.specs import RunSpec
from promptrig.training import stopping


def search(stage: Stage, args: SearchArgs) -> None:
    jobs = list(args.jobs)
    if args.domains:
        jobs += [
            job.in_domain(name) for job in jobs for name in read_json(job.data / "domains.json")
        ]
    with stopping.on_signals(), stage_state(stage, args.receipt) as state:
        chosen = {job.spec.search_name: choose(job, stage, state) for job in jobs}
        write_json(args.out / CHOSEN, {"format": FORMAT, "chosen": chosen})
        write_json(
            args.receipt, {path.name: file_hash(path) for path in sorted(args.out.iterdir())}
        )


def choose(job: Job, stage: Stage, state: StageState) -> Settings:
    """Run the job's search, store its record, and return the winning settings."""
    # This is slow to import, and a stage without a search only writes its two files.
    from promptrig.tracking.mirror import mirror_searches

    assert job.search and job.search_file
    found = run_search(job.spec, job.search, partial(_train_trial, job, stage, state))
    write_text(job.search_file, found.model_dump_json(exclude_none=True))
    remove(_trials_folder(job))
    mirror_searches([found])
    _announce(found)
    return found.chosen


def _train_trial(
    job: Job, stage: Stage, state: StageState, spec: RunSpec
) -> tuple[dict[str, Any], list[dict[str, float]], str | None]:
    from promptrig.stages.train import encoder_cache, runner_for

    changes = {"spec": spec, "parent": _trials_folder(job), "keep_weights": False}
    runner = runner_for(trial := job.model_copy(update=changes), stage)
    try:
        with state.run(trial, runner.record["key"]) as kept:
            if not (run := kept.finished()):
                kept.keep(run := runner.run(trial.out, False, encoder_cache(), kept.folder))
    except Diverged as error:
        say(f"{spec.name} failed: {error}")
        return runner.record, runner.history, str(error)
    finally:
        # A model's modules refer to each other, and the next trial needs their memory.
        gc.collect()
    steps, score = run.record["training"]["steps"], run.record["validation"][spec.metric]
    say(
        f"{spec.name}: validation {spec.metric} {score:.2f} after {steps} steps at a "
        f"learning_rate of {spec.learning_rate:g}"
    )
    return run.record, run.history(), None


def _trials_folder(job: Job) -> Path:
    return job.parent / f"{job.spec.search_name}-trials"


def _announce(found: Search) -> None:
    settings = ", ".join(f"{key} {value}" for key, value in found.chosen.items())
    say(f"{found.spec.search_name}: the search chose {settings}.")
    for warning in found.warnings():
        say(f"Warning: {warning}")
