"""Mistakes that the schema cannot see: in files, in hardware, and between settings."""

import os
from collections.abc import Iterator

from promptrig.config.catalogue import MAX_POSITIONS, known_methods
from promptrig.config.params import Params
from promptrig.config.run_specs import RunSpec
from promptrig.data.own_sources import check_columns
from promptrig.environment import in_project
from promptrig.errors import UserError
from promptrig.plan.draft import Draft
from promptrig.plan.own import own_data_spec

# `promptrig run --slurm` and `--dry` set this, since they train nothing on the host that plans.
TRAINS_ELSEWHERE = "PROMPTRIG_TRAINS_ELSEWHERE"


def missing_things(params: Params, papers: bool) -> Iterator[str]:
    if params.data_dir is not None and not in_project(params.data_dir).is_dir():
        yield f"data_dir: {in_project(params.data_dir)} is not a folder."
    sentences = params.analogy.sentences_file
    if sentences is not None and not in_project(sentences).is_file():
        yield f"analogy.sentences_file: {in_project(sentences)} is missing."
    if params.domain_corpus == "bbc2004" and params.data_dir is None:
        yield "domain_corpus: bbc2004 is read from a data_dir, and none is set."
    for name, task in params.own_tasks.items():
        try:
            if (task.file is None) != (task.hub is None):
                check_columns(own_data_spec(task, params))
        except UserError as error:
            yield f"own_tasks.{name}: {error}"
    for key in ("methods", "transfer_methods") if papers else ():
        if not getattr(params, key):
            yield f"{key}: name at least one method."
    needs_gpu = papers and params.profile == "paper" and not params.allow_cpu
    if needs_gpu and TRAINS_ELSEWHERE not in os.environ and (cause := _why_no_gpu()):
        yield (
            f"profile: paper needs a GPU, and there is none. {cause} Choose small, or set "
            "allow_cpu to true to start all the same."
        )


def can_be_drafted(params: Params, papers: bool) -> bool:
    """Whether the names are sound enough to resolve every run, and so to check each."""
    named = {*params.methods, *params.transfer_methods, *params.own_methods}
    named |= {*params.extra_seeds.methods} if params.extra_seeds.seeds else set()
    return named <= known_methods().keys() and not (papers and params.profile == "own")


def impossible_runs(draft: Draft) -> list[str]:
    return sorted({problem for job in draft.jobs for problem in _problems(job.spec)})


def _problems(spec: RunSpec) -> Iterator[str]:
    is_path = spec.backbone.startswith((".", "/", "~"))
    if is_path and not in_project(spec.backbone).is_dir():
        yield f"backbone: the model folder {spec.backbone} does not exist."
    if spec.min_new_tokens > spec.max_new_tokens:
        yield f"min_new_tokens: {spec.min_new_tokens} exceeds max_new_tokens."
    lead = (spec.prompt_length or 0) if spec.prompt_position != "encoder" else 0
    target = max(spec.max_target_length, spec.max_new_tokens)
    if (limit := MAX_POSITIONS.get(spec.backbone)) and lead + target > limit:
        key = "prompt_length" if lead > target else "max_target_length"
        yield (
            f"{key}: {lead} prompt positions and {target} target tokens exceed the {limit} "
            f"positions of {spec.backbone}."
        )


def _why_no_gpu() -> str | None:
    from promptrig.network.hardware import why_no_gpu  # It imports torch, which few plans need.

    return why_no_gpu()
