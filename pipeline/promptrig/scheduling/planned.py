"""What the plan says of a stage of DVC's graph."""

from pathlib import Path

from promptrig.config.stages import Job, Stage
from promptrig.files import read_json
from promptrig.scheduling.project import Node

PLAN = "plan"
TRAINING_STEPS = ("train", "train_domains")


def plan_file(node: Node) -> Path | None:
    files = (dep for dep in node.deps if dep.parts[-2:] == (PLAN, f"{node.name}.json"))
    return next(files, None)


def planned(node: Node) -> Stage | None:
    """None for a stage that the user has added to dvc.yaml."""
    path = plan_file(node)
    return Stage.model_validate(read_json(path)) if path and path.is_file() else None


def jobs(stage: Stage | None) -> list[Job]:
    """Of a stage on a task's domains, one job stands for all: the data names the domains."""
    if stage is None or stage.step not in TRAINING_STEPS:
        return []
    listed = stage.args.get("jobs") or [stage.args.get("transfer") or stage.args.get("source")]
    return [Job.model_validate(job) for job in listed if job]


def devices(stage: Stage | None) -> int:
    """How many it trains on. A light stage needs none."""
    return max((job.spec.devices_per_run for job in jobs(stage)), default=0)


def is_table(node: Node) -> bool:
    return bool(_pages(node))


def table_text(node: Node) -> str:
    return "".join(page.read_text(encoding="utf-8") for page in _pages(node))


def _pages(node: Node) -> list[Path]:
    return [out for out in node.outs if out.match("tables/*.md")]
