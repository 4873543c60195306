"""Give a workspace the stages that it needs. It only adds, so a user's edits stay."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from promptrig.config.validate import edit_params
from promptrig.errors import UserError
from promptrig.plan.pipeline import pipeline_text
from promptrig.workspace.create import TEMPLATES

NEW_KEYS = ("search", "claims", "margin", "mlflow", "variants", "own_claims")


def upgrade_workspace(root: Path, domains: bool = False) -> list[str]:
    """`domains` asks for stages that are not needed yet. Returns the additions."""
    files = {name: root / name for name in ("dvc.yaml", "params.yaml")}
    try:
        pipeline, params = (YAML(typ="safe").load(path) for path in files.values())
        is_workspace = "promptrig stage" in pipeline["stages"]["plan"]["cmd"]
    except YAMLError as error:
        raise UserError(f"Cannot read the workspace: {error}") from None
    except (OSError, LookupError, TypeError):
        is_workspace = False
    if not is_workspace or not isinstance(params, dict):
        raise UserError(f"{root} is no workspace of `promptrig init`. git updates a checkout.")
    domains |= _has_domains(params) or "train_own_domains" in pipeline["stages"]
    ours = YAML(typ="safe").load(pipeline_text(papers=False, domains=domains))
    defaults = YAML(typ="safe").load(TEMPLATES / "params.yaml")
    with edit_params(files["dvc.yaml"]) as edited:
        added = _add_stages(edited["stages"], ours["stages"])
        added += _add_plots(edited, ours["plots"])
    if keys := [key for key in NEW_KEYS if key not in params]:
        # `dvc exp run -S` sets only keys that the file has.
        with edit_params(files["params.yaml"]) as edited:
            edited.update({key: defaults[key] for key in keys})
    return [*added, *(f"the key {key}" for key in keys)]


def _has_domains(params: dict[str, Any]) -> bool:
    """`params` are as params.yaml has them, unchecked."""
    tasks = params.get("own_tasks")
    return isinstance(tasks, dict) and any(
        isinstance(task, dict) and task.get("domain") is not None for task in tasks.values()
    )


def _add_plots(pipeline: Any, ours: list[dict[str, Any]]) -> list[str]:
    have = [next(iter(p)) if isinstance(p, dict) else p for p in pipeline.get("plots") or ()]
    if missing := [plot for plot in ours if next(iter(plot)) not in have]:
        pipeline["plots"] = [*(pipeline.get("plots") or ()), *missing]
    return ["the plots"] if missing else []


def _add_stages(theirs: Any, ours: Any) -> list[str]:
    added = []
    for place, (name, stage) in enumerate(ours.items()):
        if name not in theirs:
            theirs.insert(place, name, stage)
            added.append(f"the stage {name}")
        for section in ("deps", "outs"):
            have = theirs[name].get(section, [])
            # An output with options is a mapping from its path.
            paths = [next(iter(each)) if isinstance(each, dict) else each for each in have]
            if missing := [path for path in stage.get(section, ()) if path not in paths]:
                theirs[name].setdefault(section, []).extend(missing)
                added.append(f"{section} of {name}")
    return added
