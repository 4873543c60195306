"""A user's own study: the methods in `own_methods`, on each task in `own_tasks`."""

from collections.abc import Sequence
from pathlib import Path

from promptrig.claims.rules import CellSource, Claim, Greater, Key
from promptrig.config.own_tasks import own_data_spec
from promptrig.config.params import Params, given
from promptrig.config.resolve import Resolver
from promptrig.data import datasets, user
from promptrig.methods import loss_name, loss_of, loss_pairs, method_name
from promptrig.report.comparison import own_task
from promptrig.specs import DataSpec, OwnDataSpec, RunSpec, Sizes
from promptrig.studies.base import Data, Domains, Runs, Searches, Study, Target

TASKS, TASK = {"task": "${own_tasks}"}, "own/${item.task}"


def _data(resolver: Resolver, task: str) -> tuple[DataSpec | OwnDataSpec, list[Path]]:
    own = resolver.params.own_tasks[task]
    if own.dataset:
        built_in = DataSpec(
            name=own.dataset, **resolver.data_origin(), **given(own, Sizes.model_fields)
        )
        return built_in, datasets.local_files(built_in)
    spec = own_data_spec(own, resolver.params)
    return spec, user.local_files(spec)


def _run(resolver: Resolver, task: str, method: str = "untuned", seed: int = 0) -> list[RunSpec]:
    return [resolver.run(task, method, seed)]


TRAIN = Runs(
    name="train_own",
    matrix=TASKS | {"method": "${own_methods}", "seed": "${seeds}"},
    specs=_run,
    data=TASK,
    group=TASK,
    searches=Searches(name="search_own", out="${item.task}-${item.method}", among="${own_methods}"),
    # These are the models that `promptrig predict` and `export` are for.
    keeps=lambda _: True,
)
STAGES = [
    Data(name="prepare_own", matrix=TASKS, out=f"data/{TASK}", source=_data),
    Runs(
        name="untuned_own",
        matrix=TASKS,
        specs=_run,
        data=TASK,
        out="runs/${item.task}-untuned-0",
        group=TASK,
    ),
    TRAIN,
    Domains(name="train_own_domains", matrix=TRAIN.matrix, runs=TRAIN),
    Domains(name="transfer_own_domains", matrix=TRAIN.matrix, runs=TRAIN, transfers=True),
    Target(
        name="own_table",
        matrix=TASKS,
        build=own_task,
        files="${item.task}",
        groups=[TASK],
        data=TASK,
        trials="${item.task}",
        metrics=True,
        plots=["plots/scores", "plots/curves"],
    ),
]
# Each file in these folders is one task's plot.
PLOTS = [
    {
        "results/${profile}/plots/scores": {
            "title": "Test score",
            "template": "bar_horizontal",
            "x": "score",
            "y": "method",
        }
    },
    {
        "results/${profile}/plots/curves": {
            "title": "Mean over the seeds",
            "x": "step",
            "y": "${own_methods}",
            "y_label": "validation cross-entropy",
        }
    },
]


def _cell_source(task: str, key: Key, _: Sequence[RunSpec]) -> CellSource:
    return CellSource({"task": task, "method": key[0], "kind": "main", "variant": None}, key[1])


def claims_of(params: Params, task: str) -> list[Claim]:
    """That a loss helps, for each method that is listed with and without it."""
    metric = params.own_tasks[task].metric
    return [
        Claim(
            name=f"{task}_{ours}_helps",
            says=f"{loss_name(str(loss_of(ours)))} improves {method_name(plain)} on {task}.",
            where="Your own task",
            table=task,
            rule=Greater(more=(ours, metric), less=(plain, metric)),
            source=_cell_source,
        )
        for ours, plain in loss_pairs(params.own_methods)
    ]


STUDY = Study(title="Your own tasks", stages=STAGES, plots=PLOTS, cell_source=_cell_source)
