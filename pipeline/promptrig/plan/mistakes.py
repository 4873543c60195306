"""The mistakes in params.yaml that no single value shows: unknown names, and impossible runs."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stderr
from itertools import chain
from pathlib import Path
from typing import NoReturn

from promptrig.config.own_tasks import more_test_specs, own_data_spec
from promptrig.config.params import GPU_PROFILES, NAME, Params, given
from promptrig.config.resolve import unused_settings
from promptrig.config.search import search_mistakes
from promptrig.config.validate import endless_run_problem, load_yaml, read_params
from promptrig.data.outside import check_outside
from promptrig.data.prepared import name_rows
from promptrig.data.user import check_source
from promptrig.environment import in_project
from promptrig.errors import UserError, suggestion
from promptrig.methods import Settings, known_methods, loss_of
from promptrig.models.architectures import ARCHITECTURES
from promptrig.plan.code import reachable_type
from promptrig.plan.draft import Draft
from promptrig.plan.rows import splits_of
from promptrig.registry import LOSSES, METHODS
from promptrig.schema import SearchArgs
from promptrig.specs import Range, RunSpec
from promptrig.studies import PAPERS, STUDIES, all_claims, own

# `promptrig run --slurm` and `--dry` set this, since they train nothing on the host that plans.
TRAINS_ELSEWHERE = "PROMPTRIG_TRAINS_ELSEWHERE"
INTERPOLATED = re.compile(r"\$\{([\w.]+)\}")
OF_A_FILE = ("validation_file", "test_file", "domain", "group", "id", "encoding", "header")
SCOPES = {scope: study for study in STUDIES.values() for scope in (*study.scopes, study.name)}
# The report's files lie beside the tasks' tables.
OF_THE_REPORT = ("claims", "recommendations", "report")
# Rows of a table, and keys under `overrides`.
RESERVED = ("all", "baseline", "copy_source", "commonest_label", "label")
# So that the plan refuses a prompt that is too long for the papers' models, without fetching them.
MAX_POSITIONS = {"facebook/bart-base": 1024, "facebook/bart-large": 1024}


def read_checked(path: Path) -> tuple[Params, list[str]]:
    """As `read_params`, with the mistakes in its names too."""
    (params, mistakes), written = read_params(path), load_yaml(path)
    named = written.get("own_tasks")
    mistakes += _unknown_names(params, list(map(str, named)) if isinstance(named, dict) else [])
    if params.own_tasks and not written.get("own_methods"):
        mistakes.append("own_methods: name at least one method.")
    mistakes += _own_task_mistakes(params)
    return params, mistakes + list(search_mistakes(params, PAPERS))


def refuse(path: Path, mistakes: Sequence[str]) -> NoReturn:
    count = f"{len(mistakes)} mistakes" if len(mistakes) > 1 else "a mistake"
    raise UserError("\n  ".join([f"{path} has {count}:", *mistakes]))


def check_for_dvc(path: Path, pipeline: Path) -> None:
    """Raise the mistakes if a key that dvc.yaml loops over, or puts into a path, is among them.

    DVC reads these keys before the plan stage can check them, and fails without naming them.
    """
    if not path.is_file() or not pipeline.is_file():
        return
    named = INTERPOLATED.findall(pipeline.read_text(encoding="utf-8", errors="replace"))
    used = {key for key in named if key.partition(".")[0] in Params.model_fields}
    mistakes, written = read_checked(path)[1], load_yaml(path)
    for key in sorted(used):
        first, _, second = key.partition(".")
        if first not in written:
            mistakes.append(f"{first}: this key is needed, since dvc.yaml uses it.")
        elif second and isinstance(written[first], dict) and second not in written[first]:
            mistakes.append(f"{key}: this key is needed, since dvc.yaml uses it.")
    sections = tuple(key.partition(".")[0] + end for key in used for end in ":.")
    if any(mistake.startswith(sections) for mistake in mistakes):
        refuse(path, list(dict.fromkeys(mistakes)))


def _unknown_names(params: Params, own_tasks: list[str]) -> Iterator[str]:
    methods = known_methods(params.variants)
    yield from _variant_mistakes(params)
    # Every table has the untuned backbone already.
    listable = [method for method in methods if method != "untuned"]
    lists = {
        "methods": params.methods,
        "transfer_methods": params.transfer_methods,
        "own_methods": params.own_methods,
        "extra_seeds.methods": params.extra_seeds.methods if params.extra_seeds.seeds else [],
    }
    for key, listed in lists.items():
        if len(set(listed)) < len(listed):
            yield f"{key}: a method stands twice."
        for method in listed:
            if method not in listable and method not in params.variants:
                yield f"{key}: no method {method}. {suggestion(method, listable)}"
            elif (
                key != "own_methods"
                and method in methods
                and not METHODS[methods[method]["family"]].trains
            ):
                yield f"{key}: {method} is a baseline for own_methods alone."
            elif key.startswith(("transfer", "extra")) and method not in params.methods:
                yield f"{key}: {method} must be in methods too."
    seeds = params.seeds + params.extra_seeds.seeds
    if len(set(seeds)) < len(seeds):
        yield "seeds: a seed stands twice, here or in extra_seeds."
    for section, scoped in (("", params.overrides), ("search.", params.search.overrides)):
        for scope, by_method in scoped.items():
            if scope not in (scopes := [*SCOPES, *own_tasks]):
                yield f"{section}overrides.{scope}: no such task. {suggestion(scope, scopes)}"
            named = (SCOPES[scope].methods if scope in SCOPES else None) or methods
            selectors = {"all", *named, *(f"any_{fixed['family']}" for fixed in named.values())}
            for selector, settings in by_method.items():
                key = f"{section}overrides.{scope}.{selector}"
                if selector not in selectors:
                    yield f"{key}: no such method. {suggestion(selector, selectors)}"
                elif settings.get("prompt_position") and _fixes_position(selector, named):
                    yield f"{key}.prompt_position: a prefix's position is part of its name."
    for name, sizes in params.data_overrides.items():
        for key, owner in (("history_only", "qrecc"), ("sentence_rows", "analogy")):
            if key in given(sizes) and name != owner:
                yield f"data_overrides.{name}.{key}: only {owner} has this key."


def _fixes_position(selector: str, methods: Mapping[str, Settings]) -> bool:
    chosen = [
        fixed for name, fixed in methods.items() if selector in (name, f"any_{fixed['family']}")
    ]
    return bool(chosen) and all("prompt_position" in fixed for fixed in chosen)


def _variant_mistakes(params: Params) -> Iterator[str]:
    known = known_methods()
    for name, variant in params.variants.items():
        method, files = variant.get("method"), variant.get("predictions")
        if name in (*known, *RESERVED) or name.startswith("any_") or loss_of(name):
            yield f"variants.{name}: promptrig uses this name, or its start. Choose another."
        elif method is None:
            if isinstance(files, str) and len(params.own_tasks) > 1:
                yield f"variants.{name}.predictions: with several tasks, give a file by task."
            for task in files.keys() - params.own_tasks.keys() if isinstance(files, dict) else ():
                yield f"variants.{name}.predictions.{task}: no such task."
        elif method not in known:
            yield f"variants.{name}.method: no method {method}. {suggestion(method, known)}"
        else:
            # A loss's settings reach the variant's version with that loss.
            unused = set.intersection(
                *(unused_settings(known[method] | {"loss": each}) for each in LOSSES)
            )
            for key in sorted(variant.keys() & {*unused, *known[method], "metric"}):
                yield f"variants.{name}.{key}: {method} does not take this setting."


def _own_task_mistakes(params: Params) -> Iterator[str]:
    for name, task in params.own_tasks.items():
        if problem := task_name_problem(name):
            yield f"own_tasks.{name}: {problem}"
        if name.removesuffix("_search") in {*params.own_tasks, *SCOPES} - {name}:
            yield f"own_tasks.{name}: another task's table of trials has this name."
        if sum(each is not None for each in (task.file, task.hub, task.dataset)) != 1:
            yield f"own_tasks.{name}: give either file or hub, or a built-in dataset."
        elif task.dataset and (
            keys := [key for key in OF_A_FILE if getattr(task, key) is not None]
        ):
            yield f"own_tasks.{name}.{keys[0]}: a built-in dataset does not take this key."
        if task.domain and (task.sizes[1:] or task.backbones[1:]):
            yield f"own_tasks.{name}.domain: a task with domains takes one backbone and one size."
        for test in task.more_tests.keys() & {"train", "validation", "test", "untuned"}:
            yield f"own_tasks.{name}.more_tests.{test}: promptrig uses this name. Choose another."


def task_name_problem(name: str) -> str | None:
    if not NAME.fullmatch(name):
        return "a task's name is lower-case letters, digits and _, and starts with a letter."
    if (
        name in SCOPES
        or name.startswith(tuple(f"{each.name}_" for each in PAPERS))
        or name in OF_THE_REPORT
    ):
        return "promptrig uses this name itself. Choose another."
    return None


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
            for spec in more_test_specs(task, params).values():
                check_source(spec)
        except UserError as error:
            yield f"own_tasks.{name}: {error}"
    for key in ("methods", "transfer_methods") if papers else ():
        if not getattr(params, key):
            yield f"{key}: name at least one method."
    needs_gpu = papers and params.profile in GPU_PROFILES and not params.allow_cpu
    if needs_gpu and TRAINS_ELSEWHERE not in os.environ and (cause := _why_no_gpu()):
        yield (
            f"profile: {params.profile} needs a GPU, and there is none. {cause} Choose small, or "
            "set allow_cpu to true to start all the same."
        )


def claim_mistakes(params: Params, papers: bool) -> Iterator[str]:
    if mistakes := list(_own_claim_mistakes(params)):
        yield from mistakes
        return
    known = [claim.name for claim in all_claims(params, papers)]
    for name in sorted({name for name in params.own_claims if known.count(name) > 1}):
        yield f"own_claims.{name}: another claim has this name."
    for name in params.claims or ():
        if name not in known:
            advice = (
                suggestion(name, known) if known else "No method stands with and without a loss."
            )
            yield f"claims: no claim {name}. {advice}"
    if params.claims and len(set(params.claims)) < len(params.claims):
        yield "claims: a claim stands twice."


def _own_claim_mistakes(params: Params) -> Iterator[str]:
    for name, claim in params.own_claims.items():
        if claim.task not in params.own_tasks:
            hint = suggestion(claim.task, params.own_tasks)
            yield f"own_claims.{name}.task: no such task. {hint}"
            continue
        try:
            own.claim_of(params, name, claim)
        except UserError as error:
            yield f"own_claims.{name}: {error}"


def outside_mistakes(draft: Draft) -> Iterator[str]:
    """It reads the data, so that a wrong file is refused before the other rows train."""
    for method in set(draft.params.own_methods) - {job.spec.method for job in draft.jobs}:
        if draft.params.own_tasks and any(
            job.spec.task in draft.params.own_tasks for job in draft.jobs
        ):
            yield f"own_methods: {method} suits none of the tasks. tfidf needs one with labels."
    files = {(job.spec.task, job.spec.method): job.spec.predictions for job in draft.jobs}
    for (task, method), file in files.items():
        try:
            if file:
                with redirect_stderr(io.StringIO()):  # The data's own stage gives its notes.
                    ids = name_rows(splits_of(draft.params, task))
                check_outside(file, ids)
        except UserError as error:
            yield f"variants.{method}.predictions: {error}"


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
    if spec.in_context and spec.train_rows and (spec.shots or 0) > spec.train_rows:
        yield f"shots: {spec.shots} exceeds the {spec.train_rows} train_rows of {spec.task}."
    at_once = min(spec.batch_size // spec.devices_per_run, spec.micro_batch_size or spec.batch_size)
    if spec.spc_shuffled and spec.epochs and at_once < 2:
        yield "spc_shuffled: it needs two examples or more in each micro-batch of each device."
    kind = reachable_type(spec.backbone, spec.backbone_revision)
    if kind and (kind not in ARCHITECTURES or spec.tuning.is_tried):
        from promptrig.runs.model import trainable_weights  # It imports torch.

        try:
            trainable_weights(spec)
        except UserError as error:
            yield f"backbone: {spec.method} cannot run on {spec.backbone}, a {kind} model. {error}"
    lead = spec.tuning.virtual_tokens("decoder")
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
