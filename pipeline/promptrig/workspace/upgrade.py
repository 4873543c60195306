"""Bring an older workspace up to this version's stages. It only adds, so a user's edits stay."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from promptrig.config.validate import edit_params
from promptrig.errors import UserError
from promptrig.workspace.create import TEMPLATES

NEW_KEYS = ("search", "claims", "margin")


def upgrade_workspace(root: Path) -> list[str]:
    """Returns what it added."""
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
    ours, defaults = (YAML(typ="safe").load(TEMPLATES / name) for name in files)
    with edit_params(files["dvc.yaml"]) as edited:
        added = _add_stages(edited["stages"], ours["stages"])
    if keys := [key for key in NEW_KEYS if key not in params]:
        # `dvc exp run -S` sets only keys that the file has.
        with edit_params(files["params.yaml"]) as edited:
            edited.update({key: defaults[key] for key in keys})
    return [*added, *(f"the key {key}" for key in keys)]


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
