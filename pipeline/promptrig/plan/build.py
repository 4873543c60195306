"""From params.yaml to the plan: one file for each stage, or every mistake at once."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from promptrig.claims.rules import Claim, declared, own_claims
from promptrig.config.catalogue import MAX_POSITIONS
from promptrig.config.params import Params, SearchSettings
from promptrig.config.search import search_mistakes, trial_count
from promptrig.config.validate import endless_run_problem, read_params
from promptrig.console import say
from promptrig.data.user import check_source
from promptrig.environment import in_project
from promptrig.errors import UserError, suggestion
from promptrig.files import staged_folder, write_json
from promptrig.methods import UNTRAINED, known_methods
from promptrig.plan.draft import PARAMS_COPY, Draft, own_data_spec, plan_own, with_label_defaults
from promptrig.plan.papers import plan_analogy, plan_spc
from promptrig.plan.pinning import Pinner
from promptrig.schema import SearchArgs
from promptrig.specs import Range, RunSpec

DOMAIN_STAGES = ("train_own_domains", "transfer_own_domains")


def draw_up(params_file: Path, papers: bool = True, pin: bool = False) -> Draft:
    """Without `papers`, as in a workspace, the plan holds the user's own tasks alone.

    With `pin`, each model and data set of the hub that has no commit yet gets one.
    """
    params, mistakes = read_params(params_file)
    mistakes += missing_things(params, papers)
    mistakes += [*search_mistakes(params), *claim_mistakes(params, papers)]
    search_stages, domain_stages = (
        _has_stage(params_file.with_name("dvc.yaml"), name)
        for name in ("search_own", DOMAIN_STAGES[0])
    )
    if trial_count(params) and not search_stages:
        mistakes.append(
            "search.trials: dvc.yaml has no search stages. `promptrig upgrade` adds them."
        )
    for name, task in params.own_tasks.items():
        if task.domain is not None and not domain_stages:
            # `dvc exp run --temp -S` leaves params.yaml as it was, so `upgrade` sees no need.
            mistakes.append(
                f"own_tasks.{name}.domain: dvc.yaml has no domain stages. `promptrig upgrade` adds "
                "them, or `promptrig upgrade --domains` if only `-S` sets this key."
            )
    if any(mistake.startswith("search.") for mistake in mistakes):
        params = params.model_copy(update={"search": SearchSettings()})
    if papers and params.profile == "own":
        mistakes.append("profile: should be demo, small or paper. Only a workspace uses own.")
    pinner = Pinner(add=pin and not mistakes)
    params = pinner.with_pinned_data(params)
    for name, task in params.own_tasks.items():
        scoped = (
            each for scope in ("own", name) for each in params.overrides.get(scope, {}).values()
        )
        if any(settings.metric for settings in scoped):
            continue
        with suppress(UserError):  # The stage that prepares the data says what is wrong with it.
            params.own_tasks[name] = with_label_defaults(task)
    draft = Draft(params, partial(pinner.revision, "models"), search_stages)
    if can_be_drafted(params, papers):
        if papers:
            plan_spc(draft)
            plan_analogy(draft)
        for name in params.own_tasks:
            try:
                plan_own(draft, name)
            except UserError as error:  # Its backbone is missing, or of another architecture.
                mistakes.append(f"own_tasks.{name}.backbone: {error}")
        if not domain_stages:
            stages = draft.stages.items()
            draft.stages = {name: s for name, s in stages if not name.startswith(DOMAIN_STAGES)}
        draft.report()
        mistakes += impossible_runs(draft)
    if mistakes:
        count = f"{len(mistakes)} mistakes" if len(mistakes) > 1 else "a mistake"
        raise UserError("\n  ".join([f"{params_file} has {count}:", *mistakes]))
    return draft


def write_plan(params_file: Path, papers: bool = True) -> None:
    draft = draw_up(params_file, papers, pin=True)
    with staged_folder(draft.results / "plan") as folder:
        for name, stage in draft.stages.items():
            (folder / f"{name}.json").write_text(stage.to_json(), encoding="utf-8")
        # For the tables' provenance. No stage depends on it, or any edit would rebuild them all.
        # Slurm's settings decide no result, and may name accounts.
        used = draft.params.model_dump(mode="json", exclude={"slurm"}, exclude_none=True)
        write_json(folder / PARAMS_COPY, used)
    say(f"Planned {len(draft.stages)} stages for the {draft.params.profile} profile.")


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
                check_source(own_data_spec(task, params))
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


def claim_mistakes(params: Params, papers: bool) -> Iterator[str]:
    known = [claim.name for claim in all_claims(params, papers)]
    for name in params.claims or ():
        if name not in known:
            advice = suggestion(name, known) if known else "No method stands with and without SPC."
            yield f"claims: no claim {name}. {advice}"
    if params.claims and len(set(params.claims)) < len(params.claims):
        yield "claims: a claim stands twice."


def all_claims(params: Params, papers: bool) -> list[Claim]:
    own = (
        own_claims(name, task.metric, params.own_methods) for name, task in params.own_tasks.items()
    )
    return [*(declared().claims if papers else ()), *chain.from_iterable(own)]


def _has_stage(dvc_file: Path, name: str) -> bool:
    return not dvc_file.exists() or f"{name}:" in dvc_file.read_text(encoding="utf-8")


def can_be_drafted(params: Params, papers: bool) -> bool:
    """Whether the names are sound enough to resolve every run, and so to check each."""
    named = {*params.methods, *params.transfer_methods}
    named |= {*params.extra_seeds.methods} if params.extra_seeds.seeds else set()
    are_known = {*named, *params.own_methods} <= known_methods().keys()
    return are_known and named.isdisjoint(UNTRAINED) and not (papers and params.profile == "own")


def impossible_runs(draft: Draft) -> list[str]:
    found = {problem for job in draft.jobs for problem in _problems(job.spec)}
    searched = {problem for spec in _searched_extremes(draft) for problem in _problems(spec)}
    return sorted(found) + [f"search: {problem}" for problem in sorted(searched - found)]


def _searched_extremes(draft: Draft) -> Iterator[RunSpec]:
    """Each searched run with each listed value, and with each end of a range."""
    searches = (stage.args for stage in draft.stages.values() if isinstance(stage.args, SearchArgs))
    for job in chain.from_iterable(search.jobs for search in searches):
        for key, values in job.search.space.items() if job.search else ():
            for value in (values.low, values.high) if isinstance(values, Range) else values:
                yield job.spec.model_copy(update={key: value})


def _problems(spec: RunSpec) -> Iterator[str]:
    is_path = spec.backbone.startswith((".", "/", "~"))
    if is_path and not in_project(spec.backbone).is_dir():
        yield f"backbone: the model folder {spec.backbone} does not exist."
    if problem := endless_run_problem(spec):
        yield problem
    if spec.min_new_tokens > spec.max_new_tokens:
        yield f"min_new_tokens: {spec.min_new_tokens} exceeds max_new_tokens."
    at_once = min(spec.batch_size // spec.devices_per_run, spec.micro_batch_size or spec.batch_size)
    if spec.spc_shuffled and spec.epochs and at_once < 2:
        yield "spc_shuffled: it needs two examples or more in each micro-batch of each device."
    lead = (spec.prompt_length or 0) if spec.prompt_position != "encoder" else 0
    target = max(spec.max_target_length, spec.max_new_tokens)
    if (limit := MAX_POSITIONS.get(spec.backbone)) and lead + target > limit:
        key = "prompt_length" if lead > target else "max_target_length"
        yield (
            f"{key}: {lead} prompt positions and {target} target tokens exceed the {limit} "
            f"positions of {spec.backbone}."
        )


def _why_no_gpu() -> str | None:
    from promptrig.models.hardware import why_no_gpu  # It imports torch, which few plans need.

    return why_no_gpu()
