"""A workspace's dvc.yaml. It has the domain stages only if it uses them, since they are many."""

from pathlib import Path
from typing import Any

from promptrig.plan.build import DOMAIN_STAGES

TEMPLATE = Path(__file__).with_name("dvc.yaml")


def pipeline_text(domains: bool) -> str:
    """The template is cut as text, since a YAML editor would give a comment to another stage."""
    unused = () if domains else DOMAIN_STAGES
    parts = TEMPLATE.read_text(encoding="utf-8").split("\n\n")
    return "\n\n".join(p for p in parts if not any(f"  {name}:\n" in p for name in unused))


def has_domains(params: Any) -> bool:
    """`params` are as params.yaml has them, unchecked."""
    tasks = params.get("own_tasks")
    return isinstance(tasks, dict) and any(
        isinstance(task, dict) and task.get("domain") is not None for task in tasks.values()
    )
