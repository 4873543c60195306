"""A user's own study: the methods in `own_methods`, on each task in `own_tasks`."""

from collections.abc import Sequence
from pathlib import Path

from promptrig.claims.rules import CellSource, Claim, Greater, Key
from promptrig.claims.verdicts import DEFAULT_MARGIN
from promptrig.config.own_tasks import cell_names, data_spec
from promptrig.config.params import OwnClaim, Params
from promptrig.config.resolve import Resolver
from promptrig.data import datasets, user
from promptrig.environment import in_project
from promptrig.errors import UserError, suggestion
from promptrig.evaluation.metrics import get_metric
from promptrig.extensions import WithoutBackbone
from promptrig.files import file_hash
from promptrig.methods import loss_name, loss_of, loss_pairs, method_name
from promptrig.methods.baselines import Outside
from promptrig.registry import METHODS
from promptrig.report.own import BASELINE, own_task
from promptrig.specs import DataSpec, OwnDataSpec, RunSpec
from promptrig.studies.base import Data, Domains, MoreTests, Runs, Searches, Study, Target

TASKS, TASK = {"task": "${own_tasks}"}, "own/${item.task}"


def _data(resolver: Resolver, task: str) -> tuple[DataSpec | OwnDataSpec, list[Path]]:
    spec = data_spec(resolver.params.own_tasks[task], resolver.params)
    files = datasets.local_files(spec) if isinstance(spec, DataSpec) else user.local_files(spec)
    return spec, files


def _runs(resolver: Resolver, task: str, method: str = "untuned", seed: int = 0) -> list[RunSpec]:
    """One for each backbone and size that makes a difference to the method."""
    specs = []
    for backbone, rows, cell in cells_of(resolver, task, method):
        spec = resolver.run(task, method, seed, on=backbone, train_rows=rows, cell=cell or None)
        if isinstance(tuning := spec.tuning, Outside) and (file := tuning.file(task)):
            digest = file_hash(in_project(file)) if in_project(file).is_file() else ""
            spec = spec.model_copy(update={"predictions": file, "predictions_hash": digest})
        if not isinstance(tuning, WithoutBackbone) or tuning.suits(task, bool(spec.labels)):
            specs.append(spec)
    return specs


def cells_of(
    resolver: Resolver, task: str, method: str
) -> list[tuple[str | None, int | None, str]]:
    """Each backbone and size, with their name."""
    own, tuning = resolver.params.own_tasks[task], METHODS[resolver.methods[method]["family"]]
    backbones, sizes = cell_names(own)
    is_plain = issubclass(tuning, WithoutBackbone)
    if is_plain or "backbone" in resolver.chosen(task, method, None):
        backbones = {}
    if not (tuning.trains or tuning.in_context or (is_plain and tuning.learns)):
        sizes = {None: ""}
    return [
        (backbone, rows, "/".join(filter(None, (first, second))))
        for backbone, first in (backbones or {None: ""}).items()
        for rows, second in (sizes or {own.sizes[0]: ""}).items()
    ]


TRAIN = Runs(
    name="train_own",
    matrix=TASKS | {"method": "${own_methods}", "seed": "${seeds}"},
    specs=_runs,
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
        specs=_runs,
        data=TASK,
        out="runs/${item.task}-untuned-0",
        group=TASK,
    ),
    TRAIN,
    Domains(name="train_own_domains", matrix=TRAIN.matrix, runs=TRAIN),
    Domains(name="transfer_own_domains", matrix=TRAIN.matrix, runs=TRAIN, transfers=True),
    MoreTests(name="more_tests", matrix=TASKS, data=TASK, group=TASK),
    Target(
        name="own_table",
        matrix=TASKS,
        build=own_task,
        files="${item.task}",
        groups=[TASK],
        data=TASK,
        more_tests="more_tests/${item.task}",
        trials="${item.task}",
        figure=True,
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


def _cell_source(task: str, key: Key, specs: Sequence[RunSpec]) -> CellSource:
    row, metric = key
    if is_baseline := row == BASELINE:
        row = next((spec.row for spec in specs if spec.method == "untuned"), "")
    settings = {"task": task, "row": row, "kind": "main", "variant": None}
    return CellSource(settings, metric, is_baseline)


def claims_of(params: Params, task: str) -> list[Claim]:
    """That each loss helps its method, and what the user has declared."""
    claims = []
    for ours, plain in loss_pairs(params.own_methods):
        helps = loss_name(str(loss_of(ours))), method_name(plain)
        declared = OwnClaim(task=task, better=ours, than=plain)
        claim = claim_of(params, f"{task}_{ours}_helps", declared, " improves ".join(helps))
        claims.append(claim.model_copy(update={"helps": helps}))
    own = [(name, each) for name, each in params.own_claims.items() if each.task == task]
    return claims + [claim_of(params, *each) for each in own]


def claim_of(params: Params, name: str, own: OwnClaim, says: str = "") -> Claim:
    """A row without its size has the largest, and one without its backbone their mean."""
    task, margin = params.own_tasks[own.task], params.margin or DEFAULT_MARGIN
    ours, metric = str(own.better or own.no_worse), own.metric or task.metric
    shown = [each for m in (task.metric, *task.metrics) for each in get_metric(m).columns or [m]]
    if metric not in shown:
        raise UserError(f"{own.task} does not list {metric} among its metrics.")
    if own.test not in (None, *task.more_tests):
        raise UserError(f"{own.task} has no {own.test} among its more_tests.")
    rows = [_row(params, own.task, side) for side in (ours, own.than)]
    if rows[0] == rows[1]:
        raise UserError("It compares a row with itself.")
    backbones = list(cell_names(task)[0].values()) if "{backbone}" in "".join(rows) else []
    relation = "beats" if own.better else f"is no more than {margin:g} below"
    names = [
        "the trivial baseline" if each == BASELINE else method_name(each)
        for each in (ours, own.than)
    ]
    says = f"{says} on {own.task}" if says else f"On {own.task}, {names[0]} {relation} {names[1]}"
    says += f", tested on {own.test}" if own.test else ""
    says += f", by {get_metric(metric).title}" if own.metric else ""
    says += f", on average over {len(backbones)} backbones" if backbones else ""
    more, less = ((row, f"{own.test}/{metric}" if own.test else metric) for row in rows)
    return Claim(
        name=name,
        says=f"{says}.",
        where="Your own task",
        table=own.task,
        rule=Greater(more=more, less=less, mean_over={"backbone": backbones} if backbones else {}),
        threshold=0 if own.better else -margin,
        source=_cell_source,
    )


def _row(params: Params, task: str, written: str) -> str:
    if written == BASELINE:
        return written
    (method, *parts), listed = written.split("/"), ["untuned", *params.own_methods]
    if method not in listed:
        raise UserError(
            f"{method} is not in own_methods. {suggestion(method, [*listed, BASELINE])}"
        )
    cells = [cell.split("/") for *_, cell in cells_of(Resolver(params), task, method)]
    if not (matching := [cell for cell in cells if set(parts) <= set(cell)]):
        rows = ["/".join(filter(None, (method, *cell))) for cell in cells]
        raise UserError(f"There is no row {written}. {suggestion(written, rows)}")
    cell = matching[-1]
    if matching[0][0] != cell[0] and cell[0] in cell_names(params.own_tasks[task])[0].values():
        cell = ["{backbone}", *cell[1:]]
    return "/".join(filter(None, (method, *cell)))


STUDY = Study(title="Your own tasks", stages=STAGES, plots=PLOTS, cell_source=_cell_source)
