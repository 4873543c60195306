"""The SPC paper. spc.yaml has its claims and its published numbers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptrig.claims.rules import CellSource, Key
from promptrig.config.resolve import Resolver
from promptrig.data import datasets
from promptrig.data.datasets.domains import DOMAINS
from promptrig.report import figures, spc, spc_setup
from promptrig.report.prompt_words import prompt_words
from promptrig.specs import AS_PUBLISHED, DataSpec, RunSpec
from promptrig.studies.base import Data, Runs, Searches, Study, Target, Transfers

GENERATION, PARAPHRASE, SIZES = ("qrecc", "xsum"), ("qqp", "mrpc"), ("small", "large")
PROMPTS = ("prompt_vocab", "spc_prompt_vocab")
# Figure 3 and the comparison of positions vary this method.
SWEPT = "spc_prompt_vocab"
FIGURE3_TRAIN_SHARES, FIGURE3_VALIDATION_SHARE = {"qrecc": 0.25, "xsum": 0.2}, 0.1
# The paper's text sets generation against classification.
POSITION_SIZES = {"qrecc": None, "mrpc": "small"}

SEEDS, TASK = {"seed": "${seeds}"}, "${item.task}"
BY_DOMAIN = {"domain": DOMAINS, "method": "${transfer_methods}"} | SEEDS
BY_SIZE = {"task": PARAPHRASE, "size": SIZES, "method": PROMPTS} | SEEDS


def _data(resolver: Resolver, data: str) -> tuple[DataSpec, list[Path]]:
    params = resolver.params
    corpus: dict[str, Any] = {"domain_corpus": params.domain_corpus} if data == "domains" else {}
    spec = DataSpec(
        name=data, **resolver.params.data_origin(), **resolver.data_sizes(data), **corpus
    )
    return spec, datasets.local_files(spec)


def _run(
    resolver: Resolver, task: str, method: str = "untuned", seed: int = 0, size: str | None = None
) -> list[RunSpec]:
    return [resolver.run(task, method, seed, size)]


def _at_length(resolver: Resolver, task: str, seed: int, **length: int) -> list[RunSpec]:
    shares = {
        "train_share": FIGURE3_TRAIN_SHARES[task],
        "validation_share": FIGURE3_VALIDATION_SHARE,
    }
    return [resolver.run(task, SWEPT, seed, None, None, kind="length", **shares, **length)]


def _lengths(resolver: Resolver, task: str, seed: int) -> list[RunSpec]:
    lengths = resolver.profile.prompt_lengths
    return [_at_length(resolver, task, seed, prompt_length=each)[0] for each in lengths]


def _positions(resolver: Resolver, task: str, seed: int) -> list[RunSpec]:
    return [
        resolver.run(task, SWEPT, seed, POSITION_SIZES[task], kind="position", prompt_position=side)
        for side in ("encoder", "decoder", "both")
    ]


RUNS = [
    Data(
        name="prepare",
        matrix={"data": (*GENERATION, "domains", *PARAPHRASE)},
        out="data/${key}",
        source=_data,
    ),
    Runs(
        name="train",
        matrix={"task": GENERATION, "method": "${methods}"} | SEEDS,
        specs=_run,
        data=TASK,
        group=TASK,
        searches=Searches(name="search", out=TASK + "-${item.method}", among="${methods}"),
    ),
    Runs(
        name="train_extra",
        matrix={key: f"${{extra_seeds.{key}s}}" for key in ("task", "method", "seed")},
        specs=_run,
        data=TASK,
        group=TASK,
        searches=Searches(name=None, out=TASK + "-${item.method}"),
    ),
    Runs(
        name="untuned",
        matrix={"task": GENERATION},
        specs=_run,
        data=TASK,
        out=f"runs/{TASK}-untuned-0",
        group=TASK,
    ),
    Runs(
        name="train_domain",
        matrix=BY_DOMAIN,
        specs=lambda resolver, domain, **item: _run(resolver, domain, **item),
        data="domains/${item.domain}",
        group="domains",
        searches=Searches(
            name="search_domain", out="${item.domain}-${item.method}", among="${transfer_methods}"
        ),
    ),
    Transfers(
        name="transfer_domain",
        matrix=BY_DOMAIN,
        targets={domain: f"domains/{domain}" for domain in DOMAINS},
        group="domains",
    ),
    Runs(
        name="train_paraphrase",
        matrix=BY_SIZE,
        specs=_run,
        data=TASK,
        group="paraphrase",
        searches=Searches(
            name="search_paraphrase", out=TASK + "-${item.size}-${item.method}", among=PROMPTS
        ),
    ),
    Transfers(
        name="transfer_paraphrase",
        matrix=BY_SIZE,
        targets={task: task for task in PARAPHRASE},
        group="paraphrase",
    ),
    Transfers(
        name="transfer_task",
        matrix={"task": GENERATION, "method": "${transfer_methods}"} | SEEDS,
        targets={task: task for task in GENERATION},
        group="tasks",
        zero_shot_too=True,
    ),
    Runs(
        name="sweep_length",
        matrix={"task": GENERATION} | SEEDS,
        specs=_lengths,
        data=TASK,
        out="sweeps/length-${key}",
        group="length",
        # One search, at the task's usual length, serves all lengths.
        searches=Searches(
            name="search_length", out=f"length-{TASK}", specs=_at_length, varied=("prompt_length",)
        ),
    ),
    Runs(
        name="sweep_position",
        matrix={"task": tuple(POSITION_SIZES)} | SEEDS,
        specs=_positions,
        data=TASK,
        out="sweeps/position-${key}",
        group="position",
        searches=Searches(
            name="search_position", out=f"position-{TASK}", varied=("prompt_position",)
        ),
    ),
]
METHODS_TABLE: dict[str, Any] = {"build": spc.methods_table, "metrics": True, "plots": ["plots"]}
FIGURE: dict[str, Any] = {"figure": True, "plots": ["plots"]}
TARGETS = [
    Target(
        name="spc_table1",
        build=spc_setup.prompts_table,
        describes=lambda resolver: _run(resolver, "qrecc"),
    ),
    Target(name="spc_table2", groups=["qrecc"], trials="qrecc", first=True, **METHODS_TABLE),
    Target(name="spc_table3", groups=["xsum"], trials="xsum", **METHODS_TABLE),
    Target(name="spc_table4", build=spc.across_domains, groups=["domains"], trials="domains"),
    Target(name="spc_table5", build=spc.paraphrase, groups=["paraphrase"], trials="paraphrase"),
    Target(name="spc_table6", build=spc.across_tasks, groups=["tasks"], trials="spc_table6"),
    Target(
        name="spc_table7",
        build=spc_setup.parameters_table,
        code=[f"promptrig.methods.{name}" for name in ("backbone", "virtual_tokens", "spc")],
    ),
    Target(
        name="spc_table8",
        build=spc_setup.settings_table,
        describes=[*GENERATION, "domains", "paraphrase"],
    ),
    Target(name="spc_figure2", build=figures.ablation, groups=["qrecc"], **FIGURE),
    Target(
        name="spc_figure3",
        build=figures.prompt_length,
        groups=["length"],
        trials="spc_figure3",
        **FIGURE,
    ),
    Target(name="spc_position", build=spc.position, groups=["position"], trials="spc_position"),
    Target(name="spc_cost", build=spc.cost, groups=["qrecc"], only=lambda spec: bool(spec.epochs)),
    Target(
        name="spc_prompt_words",
        build=prompt_words,
        groups=["qrecc"],
        only=lambda spec: spec.family == "prompt",
    ),
]


def _plot(file: str, x: str, y: Any, **more: str) -> dict[str, Any]:
    return {"x": x, "y": {f"results/${{profile}}/plots/{file}.csv": y}, **more}


PLOTS = [
    {"QReCC": _plot("spc_table2", "step", list(PROMPTS), y_label="validation cross-entropy")},
    {"XSum": _plot("spc_table3", "step", list(PROMPTS), y_label="validation cross-entropy")},
    {"Figure 2": _plot("spc_figure2", "rougeL", "method", template="bar_horizontal")},
    {"Figure 3": _plot("spc_figure3", "prompt_length", list(GENERATION), y_label="ROUGE-L")},
]


def _cell_source(table: str, key: Key, specs: Sequence[RunSpec]) -> CellSource:
    def transfer(source: str, target: str, method: str, **more: Any) -> dict[str, Any]:
        start = None if source == target else source
        return {"task": target, "source_task": start, "method": method, **more}

    match table, *key[0].split("/"), *key[1].split("/"):
        case "spc_table2" | "spc_table3", method, metric:
            task = "qrecc" if table == "spc_table2" else "xsum"
            return CellSource(transfer(task, task, method, kind="main"), metric)
        case "spc_table4", source, method, target, metric:
            return CellSource(transfer(source, target, method), metric)
        case "spc_table5", task, "always_same", size, metric:
            return CellSource(transfer(task, task, SWEPT, variant=size), metric, baseline=True)
        case "spc_table5", source, target, method, size, metric:
            return CellSource(transfer(source, target, method, variant=size), metric)
        case "spc_table6", source, target, method, column, metric:
            shots = (
                max((spec.shots or 0 for spec in specs), default=0) if column == "few_shot" else 0
            )
            return CellSource(transfer(source, target, method, shots=shots), metric)
        case "spc_figure3", length, task, metric:
            return CellSource({"task": task, "prompt_length": int(length)}, metric)
        case "spc_position", side, task, metric:
            return CellSource({"task": task, "kind": "position", "prompt_position": side}, metric)
    raise LookupError(f"{table} has no rule for the cell {key}")


STUDY = Study(
    name="spc",
    title="SPC: soft prompt construction",
    protocol=AS_PUBLISHED,
    scopes={
        "spc": (),
        **dict.fromkeys((*GENERATION, "domains", "paraphrase"), ("spc",)),
        **dict.fromkeys(DOMAINS, ("spc", "domains")),
        **dict.fromkeys(PARAPHRASE, ("spc", "paraphrase")),
        **{f"{task}_{size}": ("spc", "paraphrase", task) for task in PARAPHRASE for size in SIZES},
    },
    # A search could shrink SPC to nothing, and call that no effect.
    not_searched=("spc_weight",),
    stages=[*RUNS, *TARGETS],
    plots=PLOTS,
    cell_source=_cell_source,
)
