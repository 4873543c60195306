"""Runs on the domains of a user's own task, which are known only once its data is prepared."""

from itertools import permutations
from pathlib import Path

from promptrig.config.stages import Job, Stage
from promptrig.files import read_json, write_json
from promptrig.steps.train import run_jobs


def run(stage: Stage) -> None:
    jobs: list[Job] = []
    if stage.args["source"]:
        source = Job.model_validate(stage.args["source"])
        domains = list(read_json(source.data / "domains.json"))
        if stage.args["transfer"]:
            transfer = Job.model_validate(stage.args["transfer"])
            jobs = [_between(source, transfer, *pair) for pair in permutations(domains, 2)]
        else:
            jobs = [_in_domain(source, domain) for domain in domains]
    # DVC warns of an empty output, which is what a task without domains would leave.
    write_json(Path(stage.args["out"], "runs.json"), [job.spec.name for job in jobs])
    run_jobs(jobs, stage)


def _in_domain(job: Job, domain: str, **changes: str) -> Job:
    spec = job.spec.model_copy(update={"variant": domain, **changes})
    return job.model_copy(update={"spec": spec, "data": job.data / "domains" / domain})


def _between(source: Job, transfer: Job, start: str, end: str) -> Job:
    job = _in_domain(transfer, end, source_task=f"{source.spec.task}-{start}")
    return job.model_copy(update={"init_from": _in_domain(source, start).out})
