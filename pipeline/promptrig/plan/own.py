"""The stages of the user's own tasks."""

from itertools import product

from promptrig.config.catalogue import LABEL_METRICS
from promptrig.config.data_specs import OwnDataSpec
from promptrig.config.params import OwnTask, Params
from promptrig.config.run_specs import RunSpec
from promptrig.config.stages import Job
from promptrig.data.own_sources import local_files
from promptrig.plan.draft import TEXT_TASK, Draft, method_module


def plan_own(draft: Draft, name: str) -> None:
    params, task = draft.params, draft.params.own_tasks[name]
    data, data_spec = f"own/{name}", own_data_spec(task, params)
    args = {"reader": "own", "spec": data_spec, "out": draft.results / "data" / data}
    files = local_files(data_spec)
    draft.add(f"prepare_own@{name}", "prepare", ["promptrig.data.own"], files, **args)
    untuned = draft.job(draft.resolver.run(name, "untuned", 0), data)
    jobs, groups = list(draft.train(f"untuned_own@{name}", data, [untuned])), []
    for method, seed in product(params.own_methods, params.seeds):
        spec = draft.resolver.run(name, method, seed)
        # These are the models that `promptrig predict` and `export` are for.
        job = draft.job(spec, data, wanted_later=True)
        jobs += draft.train(f"train_own@{spec.name}", data, [job])
        groups += _domains(draft, spec, data, task.domain is not None)
    draft.table(name, "own.build", jobs, name=f"own_table@{name}", job_groups=groups, data=data)


def own_data_spec(task: OwnTask, params: Params) -> OwnDataSpec:
    return OwnDataSpec(
        **task.model_dump(include=set(OwnDataSpec.model_fields)),
        data_seed=params.data_seed,
        labels=task.metric in LABEL_METRICS,
        domain_train_rows=max(params.shots, 1) if task.domain else 1,
    )


def _domains(draft: Draft, spec: RunSpec, data: str, has_domains: bool) -> list[Job]:
    """dvc.yaml cannot leave stages out for one task, so without domains these two do nothing."""
    parents = {"train": f"runs/{spec.name}-domains", "transfer": f"transfers/{spec.name}"}
    source = transfer = None
    if has_domains:
        source = draft.job(spec, data, parents["train"], wanted_later=True)
        moved = draft.resolver.transfer(spec, spec.task, draft.params.shots)
        transfer = draft.job(moved, data, parents["transfer"])
    for kind, parent in parents.items():
        name = f"{kind}_own_domains@{spec.name}"
        draft.add(
            name,
            "train_domains",
            [TEXT_TASK.rpartition(".")[0], method_module(spec)],
            task=TEXT_TASK,
            source=source,
            transfer=transfer if kind == "transfer" else None,
            out=draft.results / parent,
            receipt=draft.receipt(name, data),
        )
    return [job for job in (source, transfer) if job]
