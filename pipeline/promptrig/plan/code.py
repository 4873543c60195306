"""The code that each stage uses, which is what its fingerprint covers.

It is named in text, since importing it would import torch on every `dvc repro`.
"""

from functools import cache

from promptrig.errors import UserError
from promptrig.methods import module_name
from promptrig.models.architectures import ARCHITECTURES, get_architecture
from promptrig.models.refs import model_type
from promptrig.schema import (
    DomainArgs,
    Job,
    MineArgs,
    ParseArgs,
    PrepareArgs,
    ReportArgs,
    SearchArgs,
    SplitArgs,
    StageArgs,
    TableArgs,
    TrainArgs,
)
from promptrig.specs import DataSpec, RunSpec

# Table 7 counts the parameters of these.
COUNTED_FAMILIES = ("finetune", "prefix", "prompt")


def stage_code(args: StageArgs) -> tuple[str, ...]:
    match args:
        case PrepareArgs(spec=DataSpec(name=name)):
            uses = ["stages.data.prepare_dataset", f"data.datasets.DATASETS[{name}]"]
        case PrepareArgs():
            uses = ["stages.data.prepare_own"]
        case ParseArgs() | MineArgs() | SplitArgs():
            uses = [f"stages.data.{args.step}"]
        case SearchArgs():
            uses = ["stages.search.search", *_jobs(args.jobs)] if args.jobs else []
        case TrainArgs():
            uses = ["stages.train.train", *_jobs(args.jobs)]
        case DomainArgs():
            jobs = list(filter(None, (args.source, args.transfer)))
            uses = ["stages.train.train_domains", *_jobs(jobs)] if jobs else []
        case TableArgs():
            uses = ["stages.report.table", f"stages.report.TABLES[{args.builder}]"]
            families = {"spc_table1": ["untuned"], "spc_table7": COUNTED_FAMILIES}
            uses += map(_build, families.get(args.builder, ()))
        case ReportArgs():
            uses = ["stages.report.report"]
    return _qualified(uses)


def run_code(spec: RunSpec) -> tuple[str, ...]:
    """For a run outside any stage."""
    return _qualified(["runs.runner.Runner", *_run(spec)])


def _jobs(jobs: list[Job]) -> list[str]:
    searches = ["stages.search.choose" for job in jobs if job.search]
    return [*searches, *(name for job in jobs for name in _run(job.spec))]


def _run(spec: RunSpec) -> list[str]:
    uses = [_build(spec.family), _build("untuned"), f"tasks.TASKS[{spec.task_type}]"]
    metric = "accuracy" if spec.task_type == "analogy" else spec.metric
    uses.append(f"evaluation.metrics.METRICS[{metric}]")
    if kind := _model_type(spec.backbone, spec.backbone_revision):
        # Naming any one entry keeps the rest of the table out of the hash.
        entry = kind if kind in ARCHITECTURES else "gpt2"
        uses.append(f"models.architectures.ARCHITECTURES[{entry}]")
        try:
            uses.append(f"runs.model.BACKENDS[{get_architecture(kind).backend(spec)}]")
            if kind not in ARCHITECTURES:
                from promptrig.runs.model import trainable_weights  # It imports torch.

                trainable_weights(spec)
        except UserError as error:
            raise UserError(f"{spec.method} cannot run on {spec.backbone}. {error}") from None
    return uses


@cache
def _model_type(backbone: str, revision: str | None) -> str | None:
    """None for a model that cannot be reached yet. Its stage reports that, if it is ever run."""
    try:
        return model_type(backbone, revision)
    except UserError:
        return None


def _build(family: str) -> str:
    return f"{module_name(family).removeprefix('promptrig.')}.build"


def _qualified(uses: list[str]) -> tuple[str, ...]:
    return tuple(sorted({f"promptrig.{name}" for name in uses}))
