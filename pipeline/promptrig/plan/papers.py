"""The stages of the two papers."""

from itertools import product
from pathlib import Path

from promptrig.analogy import sources
from promptrig.config import catalogue
from promptrig.config.catalogue import (
    ANALOGY_METHODS,
    DOMAINS,
    GENERATION_TASKS,
    PARAPHRASE_TASKS,
    SWEPT_METHOD,
)
from promptrig.data import datasets
from promptrig.plan.draft import Draft
from promptrig.schema import Job, MineArgs, ParseArgs, PrepareArgs, SplitArgs
from promptrig.specs import AnalogySplitSpec, DataSpec, PhraseSpec

FIGURE3_TRAIN_SHARES = {"qrecc": 0.25, "xsum": 0.2}
FIGURE3_VALIDATION_SHARE = 0.1
# The paper's text sets generation against classification.
POSITION_TASKS = {"qrecc": None, "mrpc": "small"}


def plan_spc(draft: Draft) -> None:
    _prepare_spc(draft)
    qrecc, xsum = (_methods(draft, task) for task in GENERATION_TASKS)
    domains, paraphrase = _domains(draft), _paraphrase(draft)
    untuned = draft.resolver.run("qrecc", "untuned", 0)
    draft.table("spc_table1", specs=[untuned])
    draft.table("spc_table2", qrecc, trials_of="qrecc")
    draft.table("spc_table3", xsum, trials_of="xsum")
    draft.table("spc_table4", domains, trials_of="domains")
    draft.table("spc_table5", paraphrase, trials_of="paraphrase")
    draft.table("spc_table6", _across_tasks(draft, qrecc + xsum), trials_of="spc_table6")
    draft.table("spc_table7")
    trained = [job.spec for job in (*qrecc, *xsum, *domains, *paraphrase) if job.spec.epochs]
    draft.table("spc_table8", specs=trained)
    draft.table("spc_figure2", qrecc)
    draft.table("spc_figure3", _lengths(draft), trials_of="spc_figure3")
    draft.table("spc_position", _positions(draft), trials_of="spc_position")
    draft.table("spc_cost", [job for job in qrecc if job.spec.epochs])


def _prepare_spc(draft: Draft) -> None:
    params = draft.params
    for name in ("qrecc", "xsum", "domains", "qqp", "mrpc"):
        corpus = {"domain_corpus": params.domain_corpus} if name == "domains" else {}
        spec = DataSpec.model_validate(
            {"name": name, "origin": draft.origin, "data_dir": params.data_dir}
            | {"data_seed": params.data_seed, **draft.resolver.data_sizes(name), **corpus}
        )
        args = PrepareArgs(spec=spec, out=draft.results / "data" / name)
        draft.add(f"prepare@{name}", args, datasets.local_files(spec))


def _methods(draft: Draft, task: str) -> list[Job]:
    params, extra = draft.params, draft.params.extra_seeds
    runs = [("train", *run) for run in product(params.methods, params.seeds)]
    if task in extra.tasks:
        runs += [("train_extra", *run) for run in product(extra.methods, extra.seeds)]
    chosen = {
        method: _search(draft, "search", task, task, task, method) for method in params.methods
    }
    jobs = []
    for stage, method, seed in runs:
        spec = draft.resolver.run(task, method, seed)
        is_source = stage == "train" and method in params.transfer_methods
        job = draft.job(spec, task, wanted_later=is_source, chosen=chosen[method])
        jobs += draft.train(f"{stage}@{spec.name}", task, [job])
    untuned = draft.job(draft.resolver.run(task, "untuned", 0), task)
    return jobs + draft.train(f"untuned@{task}", task, [untuned])


def _search(
    draft: Draft, stage: str, group: str, data: str, task: str, method: str, size: str | None = None
) -> Path | None:
    spec = draft.resolver.run(task, method, 0, size)
    among = {
        "domains": draft.params.transfer_methods,
        "paraphrase": catalogue.PARAPHRASE_METHODS,
    }.get(group, draft.params.methods)
    name = spec.search_name
    return draft.search(f"{stage}@{name}", group, name, data, [spec], among=among)


def _transfers(
    draft: Draft, stage: str, group: str, source: Job, targets: dict[str, str], shots: list[int]
) -> list[Job]:
    """One stage that takes `source` to each of `targets`, which are tasks with their data."""
    parent = f"transfers/{source.spec.name}"
    jobs = [
        draft.job(draft.resolver.transfer(source.spec, task, count), data, parent, source)
        for (task, data), count in product(targets.items(), shots)
    ]
    return draft.train(f"{stage}@{source.spec.name}", group, jobs)


def _domains(draft: Draft) -> list[Job]:
    params, jobs = draft.params, []
    for domain, method, seed in product(DOMAINS, params.transfer_methods, params.seeds):
        spec = draft.resolver.run(domain, method, seed)
        data = f"domains/{domain}"
        chosen = _search(draft, "search_domain", "domains", data, domain, method)
        source = draft.job(spec, data, wanted_later=True, chosen=chosen)
        others = {other: f"domains/{other}" for other in DOMAINS if other != domain}
        jobs += draft.train(f"train_domain@{spec.name}", "domains", [source])
        jobs += _transfers(draft, "transfer_domain", "domains", source, others, [params.shots])
    return jobs


def _paraphrase(draft: Draft) -> list[Job]:
    params, jobs = draft.params, []
    grid = product(PARAPHRASE_TASKS, catalogue.SIZES, catalogue.PARAPHRASE_METHODS, params.seeds)
    for task, size, method, seed in grid:
        chosen = _search(draft, "search_paraphrase", "paraphrase", task, task, method, size)
        source = draft.job(draft.resolver.run(task, method, seed, size), task, chosen=chosen)
        other = {other: other for other in PARAPHRASE_TASKS if other != task}
        jobs += draft.train(f"train_paraphrase@{source.spec.name}", "paraphrase", [source])
        jobs += _transfers(
            draft, "transfer_paraphrase", "paraphrase", source, other, [params.shots]
        )
    return jobs


def _across_tasks(draft: Draft, trained: list[Job]) -> list[Job]:
    params, jobs = draft.params, []
    for source in trained:
        if source.spec.method in params.transfer_methods and source.spec.seed in params.seeds:
            other = {task: task for task in GENERATION_TASKS if task != source.spec.task}
            shots = sorted({0, params.shots})
            jobs += _transfers(draft, "transfer_task", "tasks", source, other, shots)
    return jobs


def _lengths(draft: Draft) -> list[Job]:
    jobs = []
    for (task, share), seed in product(FIGURE3_TRAIN_SHARES.items(), draft.params.seeds):
        fixed = {"train_share": share, "validation_share": FIGURE3_VALIDATION_SHARE}
        specs = [
            draft.resolver.run(
                task, SWEPT_METHOD, seed, None, kind="length", prompt_length=n, **fixed
            )
            for n in draft.resolver.profile.prompt_lengths
        ]
        # One search, at the task's usual length, serves all lengths.
        usual = [draft.resolver.run(task, SWEPT_METHOD, 0, None, kind="length", **fixed)]
        stage, folder = f"search_length@{task}", f"length-{task}"
        chosen = draft.search(stage, "length", folder, task, usual, fixed=["prompt_length"])
        sweep = [draft.job(spec, task, f"sweeps/{folder}-{seed}", chosen=chosen) for spec in specs]
        jobs += draft.train(f"sweep_length@{task}-{seed}", "length", sweep)
    return jobs


def _positions(draft: Draft) -> list[Job]:
    jobs = []
    for (task, size), seed in product(POSITION_TASKS.items(), draft.params.seeds):
        specs = [
            draft.resolver.run(
                task, SWEPT_METHOD, seed, size, kind="position", prompt_position=side
            )
            for side in catalogue.POSITIONS
        ]
        stage, folder = f"search_position@{task}", f"position-{task}"
        chosen = draft.search(stage, "position", folder, task, specs, fixed=["prompt_position"])
        sweep = [draft.job(spec, task, f"sweeps/{folder}-{seed}", chosen=chosen) for spec in specs]
        jobs += draft.train(f"sweep_position@{task}-{seed}", "position", sweep)
    return jobs


MASKINGS = ("term_d", "any_term", "any_span")
# `promptrig analogy solve --run` is meant for this one.
KEPT = "any_term"
# The other tables have no runs of their own.
LIST_TRIALS = ("models", "layers", "templates")
ANALOGY_TABLES = {
    "models": ("gpt2", *MASKINGS),
    "positions": MASKINGS,
    "layers": (
        *(f"any_term_{sides}" for sides in ("none_none", "all_all", "none_all", "all_none")),
        "any_term",
        "any_term_top_two_bottom_two",
    ),
    "templates": tuple(
        model + template for template in ("", "_textual", "_bare") for model in ("gpt2", "any_term")
    ),
    "examples": ("gpt2", *MASKINGS, "gpt2_bare", "any_term_bare"),
}


def plan_analogy(draft: Draft) -> None:
    _prepare_analogies(draft)
    jobs = {method: _train_analogy(draft, method) for method in ANALOGY_METHODS}
    for name, methods in ANALOGY_TABLES.items():
        runs = [job for method in methods for job in jobs[method]]
        target = f"analogy_{name}"
        draft.table(target, runs, trials_of=target if name in LIST_TRIALS else None)
    for name in ("statistics", "lengths", "overlap"):
        draft.table(f"analogy_{name}", data="analogy")
    draft.table("analogy_clusters", data="clusters")


def _prepare_analogies(draft: Draft) -> None:
    params, data = draft.params, draft.results / "data"
    phrases = PhraseSpec(
        origin=draft.origin, data_dir=params.data_dir, parser=params.analogy.parser
    )
    splits = AnalogySplitSpec(
        origin=draft.origin,
        data_dir=params.data_dir,
        data_seed=params.data_seed,
        sentences_file=params.analogy.sentences_file,
        **draft.resolver.data_sizes("analogy"),
    )
    draft.add("parse", ParseArgs(spec=phrases, out=data / "phrases"), sources.local_files(phrases))
    draft.add("mine", MineArgs(phrases=data / "phrases", out=data / "clusters"))
    args = SplitArgs(spec=splits, clusters=data / "clusters", out=data / "analogy")
    draft.add("split", args, sources.local_files(splits))


def _train_analogy(draft: Draft, method: str) -> list[Job]:
    specs = [draft.resolver.run("analogy", method, seed) for seed in draft.params.seeds]
    stage, folder = f"search_analogy@{method}", f"analogy-{method}"
    chosen, jobs = draft.search(stage, f"analogy/{method}", folder, "analogy", specs[:1]), []
    for spec in specs:
        job = draft.job(spec, "analogy", wanted_later=method == KEPT, chosen=chosen)
        jobs += draft.train(f"train_analogy@{method}-{spec.seed}", f"analogy/{method}", [job])
    return jobs
