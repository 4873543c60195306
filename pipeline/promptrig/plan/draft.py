"""A plan while it is drawn up: the studies' stages by their names in dvc.yaml, and their jobs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from itertools import product
from pathlib import Path
from typing import Any

from promptrig.config.own_tasks import more_test_specs
from promptrig.config.params import Params
from promptrig.config.resolve import PinRevision, Resolver
from promptrig.config.search import SEARCH_SEED, search_for
from promptrig.data import user
from promptrig.data.subsets import smaller_folder
from promptrig.errors import UserError
from promptrig.fingerprint import PACKAGE, dotted_name, fingerprint
from promptrig.methods import twins
from promptrig.plan.code import metric_code, stage_code
from promptrig.plan.pipeline import receipt, search_stages, stage_name
from promptrig.schema import (
    CHOSEN,
    DomainArgs,
    Job,
    PredictArgs,
    ReportArgs,
    SearchArgs,
    Stage,
    TableArgs,
    TrainArgs,
    input_hashes,
)
from promptrig.specs import OF_SCORING, RunSpec, Transfers
from promptrig.studies import PAPERS, base

PARAMS_COPY = "settings/params.json"
OF_OWN_CLAIMS = ("own_methods", "own_claims", "variants", "overrides")
VARIABLE = re.compile(r"\$\{(?:key|item\.(\w+))\}")

# One stage's values of its matrix.
Item = dict[str, Any]


class Draft:
    def __init__(self, params: Params, pin: PinRevision | None = None) -> None:
        self.params, self._pin = params, pin
        self.results = Path("results", params.profile)
        self.stages: dict[str, Stage] = {}
        # By the group of their receipts. A job on domains stands for all of them.
        self._groups: dict[str, list[Job]] = defaultdict(list)
        self._on_domains: set[Path] = set()
        self._fingerprint = cache(fingerprint)

    @property
    def jobs(self) -> list[Job]:
        return [job for group in self._groups.values() for job in group]

    def add_study(self, study: base.Study) -> None:
        self._study, self._resolver = study, Resolver(self.params, study, self._pin)
        bare = self.params.model_dump(include={"profile", "own_tasks", "variants"})
        self._defaults = Resolver(Params.model_validate(bare), study)
        transfers = (each for each in study.stages if isinstance(each, base.Transfers))
        self._sources = {
            _filled("${key}", item) for each in transfers for item in self._items(each)
        }
        planners: dict[type, Any] = {
            base.Data: self._data,
            base.Runs: self._runs,
            base.Transfers: self._transfers,
            base.Domains: self._domains,
            base.MoreTests: self._more_tests,
            base.Target: self._table,
        }
        for stages in study.stages:
            if isinstance(stages, base.Runs) and (searches := search_stages(stages)):
                self._each(searches, self._search)
            self._each(stages, planners[type(stages)])

    def _each(self, stages: base.Stages, plan: Callable[[Any, Item], None]) -> None:
        for item in self._items(stages):
            try:
                plan(stages, item)
            except UserError as error:  # A backbone is missing, or of another architecture.
                task = item.get("task")
                key = f"own_tasks.{task}.backbone" if task in self.params.own_tasks else "backbone"
                raise UserError(f"{key}: {error}") from None

    def add_report(self) -> None:
        """The page of every table so far."""
        tables = [s.args.target for s in self.stages.values() if isinstance(s.args, TableArgs)]
        pages = [self.results / f"pages/{target}.json" for target in tables]
        args = ReportArgs(profile=self.params.profile, results=self.results, pages=pages)
        self._add(
            base.Stages(name="report"), {}, args, sorted((PACKAGE / "report/templates").iterdir())
        )

    def scoring(self, jobs: Sequence[Job]) -> dict[str, dict[str, Any]]:
        """See `as_planned`."""
        places = (job.parent if job.parent in self._on_domains else job.out for job in jobs)
        return {
            place.relative_to(self.results).as_posix(): job.spec.model_dump(include=set(OF_SCORING))
            for place, job in zip(places, jobs, strict=True)
        }

    def _items(self, stages: base.Stages) -> Iterator[Item]:
        for values in product(*map(self._listed, stages.matrix.values())):
            yield dict(zip(stages.matrix, values, strict=True))

    def _listed(self, values: Sequence[str] | str) -> list[Any]:
        if not isinstance(values, str):
            return list(values)
        keys = values.removeprefix("${").removesuffix("}").split(".")
        found: Any = reduce(getattr, keys, self.params)
        return list(found)

    def _path(self, template: str, item: Item) -> Path:
        return self.results / _filled(template, item)

    def _add(
        self,
        stages: base.Stages,
        item: Item,
        args: Any,
        files: Sequence[Path] = (),
        code: Sequence[str] = (),
    ) -> None:
        """`files` are the local files that the stage reads."""
        fields = {"uses": (), "code": "", "inputs": input_hashes(list(files)), "args": args}
        stage = Stage.model_validate(fields)
        uses = tuple(dict.fromkeys((*stage_code(stage.args), *code)))
        name = _filled(stage_name(stages), item)
        self.stages[name] = stage.model_copy(update={"uses": uses, "code": self._fingerprint(uses)})

    def _data(self, stages: base.Data, item: Item) -> None:
        spec, files = stages.source(self._resolver, **item) if stages.source else (None, [])
        paths = {
            key: self._path(path, item) for key, path in {**stages.needs, "out": stages.out}.items()
        }
        args = {"step": stages.step, **paths} | ({"spec": spec} if spec else {})
        if (own := self.params.own_tasks.get(item.get("task", ""))) and own.sizes[:-1]:
            args["smaller"] = own.sizes[:-1]
        self._add(stages, item, args, files)

    def _data_of(self, spec: RunSpec, folder: Path) -> Path:
        own = self.params.own_tasks.get(spec.task)
        is_smaller = own and spec.train_rows and spec.train_rows != own.sizes[-1]
        return smaller_folder(folder, spec.train_rows or 0) if is_smaller else folder

    def _search(self, stages: base.Runs, item: Item) -> None:
        assert stages.searches
        how, resolver = stages.searches, self._resolver
        out, data = self._path(stages.out, item), self._path(f"data/{stages.data}", item)

        def jobs_of(**changes: str) -> Iterator[Job]:
            for spec in (how.specs or stages.specs)(resolver, **item | changes, seed=SEARCH_SEED):
                yield Job(
                    # Further metrics choose nothing.
                    spec=spec.model_copy(update={"metrics": ()}),
                    data=self._data_of(spec, data),
                    parent=out,
                    search=search_for(resolver, spec, how.varied),
                )

        alike = twins(item.get("method", ""), self._listed(how.among))
        others = [job for each in alike for job in jobs_of(method=each)]
        jobs = [
            job.model_copy(update={"twins": _twins(job, others) if job.search.widens else ()})
            for job in jobs_of()
            if job.search
        ]
        domains = any(self._has_domains(job.spec) for job in jobs)
        kept = self._path(receipt(stages, stages.group), item)
        self._add(stages, item, SearchArgs(jobs=jobs, domains=domains, out=out, receipt=kept))

    def _runs(self, stages: base.Runs, item: Item) -> None:
        out, data = self._path(stages.out, item), self._path(f"data/{stages.data}", item)
        searched = self._path(f"searches/{stages.searches.out}", item) if stages.searches else None
        jobs = [
            Job(
                spec=spec,
                data=self._data_of(spec, data),
                parent=out.parent if out.name == spec.name else out,
                keep_weights=self._keeps(spec, stages.keeps(spec) or spec.name in self._sources),
                chosen=searched / CHOSEN if searched and search_for(self._resolver, spec) else None,
            )
            for spec in stages.specs(self._resolver, **item)
        ]
        self._train(stages, item, stages.group, jobs, None if jobs else out)

    def _transfers(self, stages: base.Transfers, item: Item) -> None:
        source = next(job for job in self.jobs if job.out == self._path("runs/${key}", item))
        counts = sorted({self.params.shots, *([0] if stages.zero_shot_too else [])})
        jobs = [
            self._transfer(source, task, shots, self.results / "data" / data, item)
            for (task, data), shots in product(stages.targets.items(), counts)
            if task != source.spec.task
        ]
        self._train(stages, item, stages.group, jobs)

    def _transfer(self, source: Job, task: str, shots: int, data: Path, item: Item) -> Job:
        spec = self._resolver.transfer(source.spec, task, shots)
        return Job(
            spec=spec,
            data=data,
            parent=self._path("transfers/${key}", item),
            init_from=source.out,
            keep_weights=self._keeps(spec, False),
            search=search_for(self._resolver, spec),
        )

    def _train(
        self,
        stages: base.Stages,
        item: Item,
        group: str,
        jobs: list[Job],
        empty: Path | None = None,
    ) -> None:
        self._groups[_filled(group, item)] += jobs
        self._add(
            stages,
            item,
            TrainArgs(jobs=jobs, empty=empty, receipt=self._path(receipt(stages, group), item)),
        )

    def _keeps(self, spec: RunSpec, is_wanted: bool) -> bool:
        if (asked := self.params.keep_weights) or is_wanted:
            return True
        return spec.kind == "main" and not (asked is False and spec.tuning.is_large)

    def _has_domains(self, spec: RunSpec) -> bool:
        task = self.params.own_tasks.get(spec.task)
        return bool(task and task.domain is not None and spec.tuning.trains)

    def _domains(self, stages: base.Domains, item: Item) -> None:
        """dvc.yaml cannot leave stages out for one task, so without domains this does nothing."""
        group, out = _filled(stages.runs.group, item), self._path(stages.out, item)
        whole = next(
            (j for j in self._groups[group] if j.out.name == _filled("${key}", item)), None
        )
        source = transfer = None
        if whole and self._has_domains(whole.spec):
            source = whole.model_copy(update={"parent": self._path("runs/${key}-domains", item)})
            if stages.transfers:
                moved = self._transfer(whole, whole.spec.task, self.params.shots, whole.data, item)
                transfer = moved.model_copy(update={"init_from": None})
            self._groups[group].append(transfer or source)
            self._on_domains.add(out)
        kept = self._path(receipt(stages, group), item)
        self._add(stages, item, DomainArgs(source=source, transfer=transfer, out=out, receipt=kept))

    def _more_tests(self, stages: base.MoreTests, item: Item) -> None:
        tests = more_test_specs(self.params.own_tasks[item["task"]], self.params)
        group = self._groups[_filled(stages.group, item)] if tests else []
        jobs = [job for job in group if job.parent not in self._on_domains]
        data, out = self._path(f"data/{stages.data}", item), self._path(stages.out, item)
        files = [file for spec in tests.values() for file in user.local_files(spec)]
        self._add(stages, item, PredictArgs(jobs=jobs, tests=tests, data=data, out=out), files)

    def _table(self, target: base.Target, item: Item) -> None:
        def jobs_in(groups: Sequence[str]) -> list[Job]:
            found = (job for group in groups for job in self._groups[_filled(group, item)])
            return [job for job in found if target.only(job.spec)]

        if callable(target.describes):
            specs = target.describes(self._resolver)
        else:
            specs = [job.spec for job in jobs_in(target.describes) if job.spec.epochs]
        every, name = jobs_in(target.groups), _filled(target.files or target.name, item)
        jobs = [job for job in every if job.parent not in self._on_domains]
        sources = [job for job in self.jobs if job.out in {each.init_from for each in jobs}]
        searches = filter(None, (search_for(self._resolver, spec) for spec in specs))
        # All that its claims depend on.
        of_claims: Any = {"claims": True, "margin": True}
        if own := self.params.own_tasks.get(name):
            of_claims |= {"own_tasks": {name}} | dict.fromkeys(OF_OWN_CLAIMS, True)
        declared = self.params.model_dump(mode="json", include=of_claims, exclude_none=True)
        args = TableArgs(
            stage=_filled(stage_name(target), item),
            target=name,
            study=self._study.name,
            profile=self.params.profile,
            results=self.results,
            params=self.results / "plan" / PARAMS_COPY,
            runs=[job.out for job in jobs],
            run_groups=[job.parent for job in every if job.parent in self._on_domains],
            scoring=self.scoring([*every, *sources]),
            sources=[job.out for job in sources],
            prepared=list(dict.fromkeys(job.data for job in (*jobs, *sources))),
            data=self._path(f"data/{target.data}", item) if target.data else None,
            more_tests=self._path(target.more_tests, item)
            if own and own.more_tests and target.more_tests
            else None,
            dataset=own.dataset if own else None,
            overrides=self._changes([job.spec for job in every]),
            specs=specs,
            searched=sorted({key for search in searches for key in search.space}),
            searches=list(dict.fromkeys(filter(None, (job.search_file for job in jobs)))),
            search_table=f"{_filled(target.trials, item)}_search" if target.trials else None,
            declared=declared,
        )
        metrics = metric_code(
            name for job in every for name in (job.spec.metric, *job.spec.metrics)
        )
        code = [dotted_name(target.build), "promptrig.evaluation.metrics", *target.code, *metrics]
        self._add(target, item, args, [study.paper_file for study in PAPERS], code)

    def _changes(self, specs: Sequence[RunSpec]) -> list[str]:
        """The settings that the user moved away from the profile's, and for which of these runs."""
        values: dict[str, list[tuple[RunSpec, Any]]] = defaultdict(list)
        changed = []
        for spec in specs:
            ours, usual = (_settings(each, spec) for each in (self._resolver, self._defaults))
            changed += [(key, value) for key, value in ours.items() if value != usual.get(key)]
            for key, value in ours.items():
                values[key].append((spec, value))
        return sorted({f"{key}={value}{_scope(value, values[key])}" for key, value in changed})


def _filled(template: str, item: Item) -> str:
    """As DVC fills it in."""
    key = "-".join(map(str, item.values()))
    return VARIABLE.sub(lambda found: str(item[found[1]]) if found[1] else key, template)


def _settings(resolver: Resolver, spec: RunSpec) -> dict[str, Any]:
    """Those that have an effect on this run."""
    axis = {"length": "prompt_length", "position": "prompt_position"}.get(spec.kind)
    ignored = {axis, "backbone_revision"}
    if spec.kind != "transfer":
        ignored |= set(Transfers.model_fields)
    if not spec.tuning.trains:
        ignored.add("epochs")
    settings = resolver.settings(spec.task, spec.method, spec.variant, spec.backbone)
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


def _twins(job: Job, others: Sequence[Job]) -> tuple[Job, ...]:
    return tuple(each for each in others if each.spec.cell == job.spec.cell)
