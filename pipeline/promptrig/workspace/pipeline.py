"""The stages of a workspace's dvc.yaml, of which it gets those that it uses."""

from pathlib import Path
from typing import Any

from promptrig.plan.build import DOMAIN_STAGES

TEMPLATE = Path(__file__).with_name("dvc.yaml")
SEARCH_STAGES = ("search_own",)
# The paths that other stages share with a search.
OF_A_SEARCH = ("/chosen.json", "_search.csv")


def pipeline_text(search: bool, domains: bool) -> str:
    """The template is cut as text, since a YAML editor would give a comment to another stage."""
    unused = SEARCH_STAGES * (not search) + DOMAIN_STAGES * (not domains)
    parts = TEMPLATE.read_text(encoding="utf-8").split("\n\n")
    text = "\n\n".join(p for p in parts if not any(f"  {name}:\n" in p for name in unused))
    lines = text.splitlines(keepends=True)
    return "".join(line for line in lines if search or not line.rstrip().endswith(OF_A_SEARCH))


def has_domains(params: Any) -> bool:
    """`params` are as params.yaml has them, unchecked."""
    tasks = params.get("own_tasks")
    return isinstance(tasks, dict) and any(
        isinstance(task, dict) and task.get("domain") is not None for task in tasks.values()
    )


def has_trials(params: Any) -> bool:
    return isinstance(search := params.get("search"), dict) and bool(search.get("trials"))
