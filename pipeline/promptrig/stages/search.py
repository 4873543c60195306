"""The stage that searches a method's settings, and the search that precedes a transfer."""

import gc
from functools import partial
from pathlib import Path
from typing import Any

from promptrig.console import say
from promptrig.files import file_hash, read_json, remove, write_json, write_text
from promptrig.runs.workdir import StageState, shared_trial, stage_state
from promptrig.schema import CHOSEN, Job, SearchArgs, Stage
from promptrig.search import FORMAT, Search, Settings, run_search
from promptrig.specs import OF_MEMORY, RunSpec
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
    rows = read_json(job.data / "manifest.json")["splits"]["train"]["rows"]
    twin = (job.twin.spec, job.twin.search) if job.twin and job.twin.search else None
    found = run_search(job.spec, job.search, rows, partial(_train_trial, job, stage, state), twin)
    write_text(job.search_file, found.model_dump_json(exclude_none=True))
    remove(_trials_folder(job))
    mirror_searches([found])
    _announce(found)
    return found.chosen


def _train_trial(
    job: Job, stage: Stage, state: StageState, spec: RunSpec
) -> tuple[dict[str, Any], list[dict[str, float]]]:
    from promptrig.stages.train import encoder_cache, runner_for

    changes = {"spec": spec, "parent": _trials_folder(job), "keep_weights": False}
    runner = runner_for(trial := job.model_copy(update=changes), stage)
    with shared_trial(
        runner.checkpoint_key if spec.loss_only else runner.key_without(OF_MEMORY)
    ) as kept:
        if not kept.exists():
            with state.run(trial, runner.checkpoint_key) as place:
                run = runner.run(trial.out, False, encoder_cache(), place.folder)
                write_json(kept, {"record": run.record, "history": run.history()})
                remove(place.folder)
            # A model's modules refer to each other, and the next trial needs their memory.
            gc.collect()
            say(f"{spec.name}, learning_rate {spec.learning_rate:g}: {_outcome(spec, run.record)}")
        stored = read_json(kept)
    return stored["record"], stored["history"]


def _outcome(spec: RunSpec, record: dict[str, Any]) -> str:
    if "error" in record:
        return str(record["error"])
    training, score = record["training"], record["validation"].get(spec.metric)
    scored = "" if score is None else f" and {spec.metric} {score:.2f}"
    loss = training["validation_cross_entropy"]
    return f"validation cross-entropy {loss:.3f}{scored} after {training['steps']} steps"


def _trials_folder(job: Job) -> Path:
    return job.parent / f"{job.spec.search_name}-trials"


def _announce(found: Search) -> None:
    settings = ", ".join(f"{key} {value}" for key, value in found.chosen.items())
    say(f"{found.spec.search_name}: the search chose {settings}.")
    for warning in found.warnings():
        say(f"Warning: {warning}")
