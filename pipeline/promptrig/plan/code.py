"""The code that each stage uses, which is what its fingerprint covers.

Most is named in text, since importing it would import torch on every `dvc repro`.
"""

from collections.abc import Iterable
from functools import cache

from promptrig.errors import UserError
from promptrig.evaluation.metrics import get_metric
from promptrig.fingerprint import dotted_name
from promptrig.models.architectures import ARCHITECTURES, get_architecture
from promptrig.models.refs import model_type
from promptrig.registry import METHODS
from promptrig.schema import (
    DomainArgs,
    Job,
    PredictArgs,
    PrepareArgs,
    SearchArgs,
    StageArgs,
    TrainArgs,
)
from promptrig.specs import DataSpec, RunSpec


def stage_code(args: StageArgs) -> tuple[str, ...]:
    """A table's builder and its metrics come on top."""
    jobs: list[Job] = []
    match args:
        case PrepareArgs(spec=DataSpec(name=name)):
            uses = _ours("stages.data.prepare_dataset", f"data.datasets.DATASETS[{name}]")
        case PrepareArgs():
            uses = _ours("stages.data.prepare_own")
        case PredictArgs(jobs=jobs):
            uses = _ours("stages.predict.predict") if jobs else []
        case SearchArgs(jobs=jobs):
            uses = _ours("stages.search.search", "scoring.validation_scores") if jobs else []
            uses += metric_code(job.spec.metric for job in jobs)
        case TrainArgs(jobs=jobs):
            uses = _ours("stages.train.train")
        case DomainArgs():
            jobs = list(filter(None, (args.source, args.transfer)))
            uses = _ours("stages.train.train_domains") if jobs else []
        case _:
            module = "report" if args.step in ("table", "report") else "data"
            uses = _ours(f"stages.{module}.{args.step}")
    if isinstance(args, PrepareArgs) and args.smaller:
        uses += _ours("data.subsets.write_smaller")
    for job in jobs:
        uses += _ours("stages.search.choose") if job.search else []
        uses += [name for each in (job, *job.twins) for name in run_code(each.spec)]
    return tuple(sorted(set(uses)))


def metric_code(metrics: Iterable[str]) -> list[str]:
    return [dotted_name(get_metric(name).code) for name in metrics]


def run_code(spec: RunSpec) -> tuple[str, ...]:
    """All that trains and predicts. A run compares itself with the untuned model."""
    if not spec.backbone:
        return (dotted_name(type(spec.tuning)), *_ours("runs.plain.PlainRunner"))
    parts = filter(None, (spec.tuning, spec.auxiliary, METHODS["untuned"]()))
    uses = [dotted_name(type(part)) for part in parts]
    uses += _ours("runs.runner.Runner", f"tasks.TASKS[{spec.task_type}]")
    if kind := reachable_type(spec.backbone, spec.backbone_revision):
        try:
            backend = get_architecture(kind).backend(spec)
        except UserError as error:
            raise UserError(f"{spec.method} cannot run on {spec.backbone}. {error}") from None
        # Naming any one entry keeps the rest of the table out of the hash.
        entry = kind if kind in ARCHITECTURES else "gpt2"
        uses += _ours(
            f"models.architectures.ARCHITECTURES[{entry}]", f"runs.model.BACKENDS[{backend}]"
        )
    return tuple(sorted(set(uses)))


@cache
def reachable_type(backbone: str, revision: str | None) -> str | None:
    """None for a model that cannot be reached yet. Its stage reports that, if it is ever run."""
    try:
        return model_type(backbone, revision) if backbone else None
    except UserError:
        return None


def _ours(*names: str) -> list[str]:
    return [f"promptrig.{name}" for name in names]
