"""Copies of the project in which the real stages run, on tiny models."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from promptrig.config.validate import edit_params

ROOT = Path(__file__).parents[2]
PARTS = ("pipeline", "stages", "params.yaml", "dvc.yaml", ".gitignore", ".dvcignore")
IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}


def shell(folder, command, status=0, bin_folder=Path(sys.executable).parent, **variables):
    """Run a command as a user would, and return all that it printed."""
    environment = {key: value for key, value in os.environ.items() if key != "DVC_ROOT"}
    environment |= {"PATH": f"{bin_folder}{os.pathsep}{os.environ['PATH']}"} | IDENTITY | variables
    done = subprocess.run(
        ["bash", "-ec", command],
        cwd=folder,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert done.returncode == status or (status is None and done.returncode), done.stdout
    return done.stdout


def copy_checkout(folder, **params):
    for part in PARTS:
        if (ROOT / part).is_dir():
            shutil.copytree(
                ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / part, folder)
    shutil.copytree(ROOT / ".dvc", folder / ".dvc", ignore=shutil.ignore_patterns("cache", "tmp"))
    shutil.copy(ROOT / "tests/support/default_params.yaml", folder / "params.yaml")
    set_params(folder, **params)
    shell(folder, "git init -q && git add -A && git commit -qm start")
    return folder


def set_params(folder, **values):
    with edit_params(folder / "params.yaml") as params:
        params.update(values)


def stages_run(output):
    lines = output.splitlines()
    return {line.split("'")[1] for line in lines if line.startswith("Running stage")}


def read_cells(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return {(line["row"], line["column"]): line for line in csv.DictReader(stream)}


def blocks(page, language, *headings):
    """The code blocks under these headings, each as far as the next heading."""
    parts = re.split(r"(?m)^#{2,} (.*)$", (ROOT / "docs" / page).read_text())
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    text = "".join(sections[heading] for heading in headings)
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
