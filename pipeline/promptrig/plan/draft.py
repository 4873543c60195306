"""A plan while it is drawn up: stages by their names in dvc.yaml, and the jobs in them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from promptrig.config.catalogue import PARAPHRASE_TASKS
from promptrig.config.params import OwnTask, Params
from promptrig.config.resolve import PinRevision, Resolver
from promptrig.config.search import SEARCH_SEED, search_for
from promptrig.console import say
from promptrig.data import datasets, user
from promptrig.data.label_sets import LabelSet
from promptrig.data.labels import label_count
from promptrig.evaluation.metrics import get_metric
from promptrig.fingerprint import PACKAGE, fingerprint
from promptrig.methods import UNTRAINED, spc_twin
from promptrig.plan.code import stage_code
from promptrig.schema import (
    CHOSEN,
    DomainArgs,
    Job,
    PrepareArgs,
    ReportArgs,
    SearchArgs,
    Stage,
    StageArgs,
    TableArgs,
    TrainArgs,
    input_hashes,
)
from promptrig.specs import DataSpec, Origin, OwnDataSpec, RunSpec, Sizes

PARAMS_COPY = "settings/params.json"
# These train the backbone's own weights, which `keep_weights: false` leaves out.
LARGE_FAMILIES = ("finetune", "causal")


class Draft:
    def __init__(
        self, params: Params, pin: PinRevision | None = None, search_stages: bool = True
    ) -> None:
        """`search_stages` is whether dvc.yaml has them. An earlier release's workspace may not."""
        self.params, self._search_stages = params, search_stages
        self.resolver = Resolver(params, pin)
        self.results = Path("results", params.profile)
        self.stages: dict[str, Stage] = {}
        self.jobs: list[Job] = []
        bare = params.model_dump(include={"profile", "own_tasks"})
        self._defaults = Resolver(Params.model_validate(bare))
        self._fingerprint = cache(fingerprint)

    @property
    def origin(self) -> Origin:
        if self.params.data_dir is not None:
            return "folder"
        return "sample" if self.params.profile == "demo" else "download"

    def add(self, name: str, args: StageArgs, files: Sequence[Path] = ()) -> None:
        """`files` are the local files that the stage reads."""
        uses = stage_code(args)
        inputs = input_hashes(list(files))
        self.stages[name] = Stage(uses=uses, code=self._fingerprint(uses), inputs=inputs, args=args)

    def job(
        self,
        spec: RunSpec,
        data: str,
        parent: str = "runs",
        init_from: Job | None = None,
        wanted_later: bool = False,
        chosen: Path | None = None,
    ) -> Job:
        asked = self.params.keep_weights
        is_dropped = spec.kind != "main" or (asked is False and spec.family in LARGE_FAMILIES)
        job = Job(
            spec=spec,
            data=self.results / "data" / data,
            parent=self.results / parent,
            init_from=init_from.out if init_from else None,
            keep_weights=bool(asked) or wanted_later or not is_dropped,
            chosen=chosen,
            search=search_for(self.resolver, spec) if spec.kind == "transfer" else None,
        )
        self.jobs.append(job)
        return job

    def search(
        self,
        name: str,
        group: str,
        folder: str,
        data: str,
        specs: Sequence[RunSpec],
        *,
        among: Sequence[str] = (),
        fixed: Sequence[str] = (),
        domains: bool = False,
    ) -> Path | None:
        """A stage that searches each of `specs`. Returns the file of its winners, if it has any.

        `among` are the methods that they are compared with.
        """
        out = self.results / "searches" / folder

        def job_of(spec: RunSpec, twin: Job | None = None) -> Job:
            search = search_for(self.resolver, spec, fixed)
            seeded = spec.model_copy(update={"seed": SEARCH_SEED})
            place = self.results / "data" / data
            return Job(spec=seeded, data=place, parent=out, search=search, twin=twin)

        jobs = []
        for spec in specs:
            job, twin = job_of(spec), spc_twin(spec.method)
            if job.search and job.search.widens and twin in among:
                job = job_of(spec, job_of(self.resolver.run(spec.task, twin, 0, spec.variant)))
            jobs += [job] if job.search else []
        if self._search_stages:
            receipt = self.receipt(name, group)
            self.add(name, SearchArgs(jobs=jobs, domains=domains, out=out, receipt=receipt))
        return out / CHOSEN if jobs else None

    def train(self, name: str, group: str, jobs: list[Job]) -> list[Job]:
        self.add(name, TrainArgs(jobs=jobs, receipt=self.receipt(name, group)))
        return jobs

    def receipt(self, name: str, group: str) -> Path:
        return self.results / "receipts" / group / f"{name}.json"

    def table(
        self,
        target: str,
        jobs: Sequence[Job] = (),
        *,
        job_groups: Sequence[Job] = (),
        data: str | None = None,
        specs: Sequence[RunSpec] = (),
        trials_of: str | None = None,
    ) -> None:
        """`target` is one of the papers' or a user's task. A job group stands for its folder.

        The table lists its searches' trials in `<trials_of>_search.csv`.
        """
        searches = [search_for(self.resolver, spec) for spec in specs]
        own = self.params.own_tasks.get(target)
        args = TableArgs(
            stage=f"own_table@{target}" if own else target,
            target=target,
            builder="own_task" if own else target,
            profile=self.params.profile,
            results=self.results,
            params=self.results / "plan" / PARAMS_COPY,
            runs=[job.out for job in jobs],
            run_groups=[job.parent for job in job_groups],
            sources=list(dict.fromkeys(job.init_from for job in jobs if job.init_from)),
            prepared=list(dict.fromkeys(job.data for job in jobs)),
            data=self.results / "data" / data if data else None,
            dataset=own.dataset if own else None,
            overrides=self._changes([job.spec for job in (*jobs, *job_groups)]),
            specs=list(specs),
            searched=sorted({key for search in searches if search for key in search.space}),
            searches=list(dict.fromkeys(filter(None, (job.search_file for job in jobs)))),
            search_table=f"{trials_of}_search" if trials_of and self._search_stages else None,
            claims=self.params.claims,
            margin=self.params.margin,
        )
        files = [PACKAGE / "report/published.yaml", PACKAGE / "claims/claims.yaml"]
        self.add(args.stage, args, files)

    def report(self) -> None:
        """The page of every table so far."""
        tables = [s.args.target for s in self.stages.values() if isinstance(s.args, TableArgs)]
        pages = [self.results / f"pages/{target}.json" for target in tables]
        args = ReportArgs(profile=self.params.profile, results=self.results, pages=pages)
        self.add("report", args, sorted((PACKAGE / "report/templates").iterdir()))

    def _changes(self, specs: Sequence[RunSpec]) -> list[str]:
        """The settings that the user moved away from the profile's, and for which of these runs."""
        values: dict[str, list[tuple[RunSpec, Any]]] = defaultdict(list)
        changed = []
        for spec in specs:
            ours, usual = (_settings(each, spec) for each in (self.resolver, self._defaults))
            changed += [(key, value) for key, value in ours.items() if value != usual.get(key)]
            for key, value in ours.items():
                values[key].append((spec, value))
        return sorted({f"{key}={value}{_scope(value, values[key])}" for key, value in changed})


def _settings(resolver: Resolver, spec: RunSpec) -> dict[str, Any]:
    """Those that have an effect on this run."""
    axis = {"length": "prompt_length", "position": "prompt_position"}.get(spec.kind)
    ignored = {axis, "backbone_revision"}
    if spec.kind != "transfer":
        ignored |= {"transfer_steps", "transfer_learning_rate"}
    if spec.family in UNTRAINED:
        ignored.add("epochs")
    settings = resolver.settings(spec.task, spec.method, spec.variant)
    return {key: value for key, value in settings.items() if key not in ignored}


def _scope(value: Any, values: Sequence[tuple[RunSpec, Any]]) -> str:
    """The methods and tasks that have this value of a setting, unless all that use it do."""
    having = [spec for spec, own in values if own == value]
    parts = []
    for name in (lambda s: s.method, lambda s: "_".join(filter(None, (s.task, s.variant)))):
        named = dict.fromkeys(map(name, having))
        if any(name(spec) not in named for spec, _ in values):
            parts.append(", ".join(named))
    return f" ({' on '.join(parts)})" if parts else ""


def plan_own(draft: Draft, name: str) -> None:
    """The stages of one of the user's own tasks."""
    params, task, data = draft.params, draft.params.own_tasks[name], f"own/{name}"
    data_spec: DataSpec | OwnDataSpec
    if task.dataset:
        sizes = task.model_dump(include=set(Sizes.model_fields)) | {"data_seed": params.data_seed}
        data_spec = DataSpec.model_validate(
            {"name": task.dataset, "origin": draft.origin, "data_dir": params.data_dir} | sizes
        )
        files = datasets.local_files(data_spec)
    else:
        data_spec = own_data_spec(task, params)
        files = user.local_files(data_spec)
    out = draft.results / "data" / data
    draft.add(f"prepare_own@{name}", PrepareArgs(spec=data_spec, out=out), files)
    untuned = draft.job(draft.resolver.run(name, "untuned", 0), data)
    jobs, groups = list(draft.train(f"untuned_own@{name}", data, [untuned])), []
    for method in params.own_methods:
        specs = [draft.resolver.run(name, method, seed) for seed in params.seeds]
        key = f"{name}-{method}"
        has_domains = task.domain is not None and not specs[0].in_context
        chosen = draft.search(
            f"search_own@{key}",
            data,
            key,
            data,
            specs[:1],
            among=params.own_methods,
            domains=has_domains,
        )
        for spec in specs:
            # These are the models that `promptrig predict` and `export` are for.
            job = draft.job(spec, data, wanted_later=True, chosen=chosen)
            jobs += draft.train(f"train_own@{spec.name}", data, [job])
            groups += _domains(draft, job, data, has_domains)
    draft.table(name, jobs, job_groups=groups, data=data, trials_of=name)


def with_label_defaults(task: OwnTask, answers: Sequence[Sequence[str]] = ()) -> OwnTask:
    """A task that names no metric, and whose targets are labels, is a classification task.

    `answers` are each row's, if they have been read already.
    """
    if "metric" in task.model_fields_set:
        return task
    if task.dataset:
        count = 2 if task.dataset in PARAPHRASE_TASKS else 0
    else:
        answers = answers or user.read_answers(before_label_defaults(task))
        if isinstance(answers[0][0], LabelSet):
            say(f"`{task.target}` looks like lists of labels, so the task has `metric: f1`.")
            return task.model_copy(update={"metric": "f1"})
        count = label_count([texts[0] for texts in answers])
    if not count:
        return task
    chooses = task.score_labels is not False
    keys = "`score_labels: true` and `metric: accuracy`" if chooses else "`metric: accuracy`"
    say(f"`{task.target}` looks like {count} labels, so the task has {keys}.")
    return task.model_copy(update={"metric": "accuracy", "score_labels": chooses})


def before_label_defaults(task: OwnTask) -> OwnDataSpec:
    """Its data, where any lists of labels are read as such unless its metric rules that out."""
    spec = own_data_spec(task, Params())
    return spec if "metric" in task.model_fields_set else spec.model_copy(update={"labels": True})


def own_data_spec(task: OwnTask, params: Params) -> OwnDataSpec:
    return OwnDataSpec(
        **task.model_dump(include=set(OwnDataSpec.model_fields)),
        data_seed=params.data_seed,
        template_fields=task.template_fields,
        labels=get_metric(task.metric).labels,
        domain_train_rows=max(params.shots, 1) if task.domain else 1,
    )


def _domains(draft: Draft, whole: Job, data: str, has_domains: bool) -> list[Job]:
    """dvc.yaml cannot leave stages out for one task, so without domains these two do nothing."""
    spec = whole.spec
    parents = {"train": f"runs/{spec.name}-domains", "transfer": f"transfers/{spec.name}"}
    source = transfer = None
    if has_domains:
        source = draft.job(spec, data, parents["train"], wanted_later=True, chosen=whole.chosen)
        moved = draft.resolver.transfer(spec, spec.task, draft.params.shots)
        transfer = draft.job(moved, data, parents["transfer"])
    for kind, parent in parents.items():
        name = f"{kind}_own_domains@{spec.name}"
        args = DomainArgs(
            source=source,
            transfer=transfer if kind == "transfer" else None,
            out=draft.results / parent,
            receipt=draft.receipt(name, data),
        )
        draft.add(name, args)
    return [job for job in (source, transfer) if job]
