"""A plan while it is drawn up: stages by their names in dvc.yaml, and the jobs in them."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from promptrig.config.catalogue import LABEL_METRICS
from promptrig.config.params import OwnTask, Params
from promptrig.config.resolve import Resolver
from promptrig.data.user import local_files
from promptrig.fingerprint import PACKAGE, fingerprint
from promptrig.schema import Job, Stage, input_hashes
from promptrig.specs import Origin, OwnDataSpec, RunSpec

PARAMS_COPY = "settings/params.json"
TEXT_TASK = "promptrig.tasks.TextTask"
# These train the backbone's own weights, which are too large to keep unasked.
LARGE_FAMILIES = ("finetune", "causal")


class Draft:
    def __init__(self, params: Params) -> None:
        self.params = params
        self.resolver = Resolver(params)
        self.results = Path("results", params.profile)
        self.stages: dict[str, Stage] = {}
        self.jobs: list[Job] = []
        bare = params.model_dump(include={"profile", "own_tasks"})
        self._defaults = Resolver(Params.model_validate(bare))

    @property
    def origin(self) -> Origin:
        if self.params.data_dir is not None:
            return "folder"
        return "sample" if self.params.profile == "demo" else "download"

    def add(
        self,
        name: str,
        step: str,
        modules: Sequence[str] = (),
        files: Sequence[Path] = (),
        **args: Any,
    ) -> None:
        """`modules` are those that the step imports by name, which its source does not show."""
        used = tuple(sorted({f"promptrig.steps.{step}", *modules}))
        self.stages[name] = Stage(
            step=step,
            modules=used,
            code=fingerprint(used),
            inputs=input_hashes(list(files)),
            args=to_jsonable_python(args),
        )

    def job(
        self,
        spec: RunSpec,
        data: str,
        parent: str = "runs",
        init_from: Job | None = None,
        wanted_later: bool = False,
    ) -> Job:
        small = spec.family not in LARGE_FAMILIES and spec.kind == "main"
        job = Job(
            spec=spec,
            data=self.results / "data" / data,
            parent=self.results / parent,
            init_from=init_from.out if init_from else None,
            keep_weights=small or wanted_later or self.params.keep_weights,
        )
        self.jobs.append(job)
        return job

    def train(self, name: str, group: str, jobs: list[Job], task: str = TEXT_TASK) -> list[Job]:
        modules = [task.rpartition(".")[0], *(method_module(job.spec) for job in jobs)]
        self.add(name, "train", modules, task=task, jobs=jobs, receipt=self.receipt(name, group))
        return jobs

    def receipt(self, name: str, group: str) -> Path:
        return self.results / "receipts" / group / f"{name}.json"

    def table(
        self,
        target: str,
        builder: str,
        jobs: Sequence[Job] = (),
        *,
        name: str | None = None,
        job_groups: Sequence[Job] = (),
        data: str | None = None,
        modules: Sequence[str] = (),
        **options: Any,
    ) -> None:
        """`builder` is a function in `promptrig.report`. A job group stands for its folder."""
        builder = f"promptrig.report.{builder}"
        self.add(
            name or target,
            "table",
            [builder.rpartition(".")[0], *modules],
            [PACKAGE / "report/published.yaml", PACKAGE / "claims/claims.yaml"],
            stage=name or target,
            params=self.results / "plan" / PARAMS_COPY,
            target=target,
            builder=builder,
            profile=self.params.profile,
            results=self.results,
            runs=[job.out for job in jobs],
            sources=list(dict.fromkeys(job.init_from for job in jobs if job.init_from)),
            prepared=list(dict.fromkeys(job.data for job in jobs)),
            run_groups=[job.parent for job in job_groups],
            data=self.results / "data" / data if data else None,
            overrides=sorted({each for job in (*jobs, *job_groups) for each in self._changes(job)}),
            options=options,
        )

    def report(self) -> None:
        """The page of every table so far."""
        tables = [stage.args["target"] for stage in self.stages.values() if stage.step == "table"]
        files = sorted((PACKAGE / "report/templates").iterdir())
        pages = [self.results / f"pages/{target}.json" for target in tables]
        args = {"profile": self.params.profile, "results": self.results, "pages": pages}
        self.add("report", "report", (), files, **args)

    def _changes(self, job: Job) -> list[str]:
        """The settings of a run that the user moved away from the profile's."""
        spec = job.spec
        ours, usual = (
            resolver.settings(spec.task, spec.method, spec.variant)
            for resolver in (self.resolver, self._defaults)
        )
        axis = {"length": "prompt_length", "position": "prompt_position"}.get(spec.kind)
        ignored = {axis, "backbone_revision"}
        if spec.kind != "transfer":
            ignored |= {"transfer_steps", "transfer_learning_rate"}
        return [f"{k}={v}" for k, v in ours.items() if v != usual.get(k) and k not in ignored]


def method_module(spec: RunSpec) -> str:
    return f"promptrig.methods.{spec.family}"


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
