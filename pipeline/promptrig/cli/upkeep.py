"""The commands that put a project in order. Each imports what it needs in its body."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option, confirm

from promptrig.console import say
from promptrig.environment import project_root


def check() -> None:
    """Mend a damaged dvc.lock, and name any key of params.yaml that DVC cannot use."""
    from promptrig.scheduler.dvc_adapter import open_project

    with open_project(project_root()) as project:
        say(f"DVC can read all {len(project.nodes)} stages.")


def clean(yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Show, then remove, orphaned checkpoints, caches and temporary files."""
    from rich.filesize import decimal

    from promptrig.workspace.clean import Scanner

    scanner = Scanner()
    if not scanner.in_project:
        say(f"{project_root()} has no params.yaml, so only the temporary folder is searched.")
    found = scanner.scan()
    for each in found:
        action = "remove" if each.removable else "keep"
        print(action, decimal(each.size), _shown(each.path), each.reason, sep="\t")
    removable = [each for each in found if each.removable]
    if not removable:
        say("There is nothing to remove.")
        return
    size = decimal(sum(each.size for each in removable))
    if not yes and not (sys.stdin.isatty() and confirm(f"Remove {size}?", err=True)):
        say(f"Nothing was removed. With --yes, this frees {size}.")
        return
    # Scan again, since a stage may have started while the user was deciding.
    freed = 0
    for each in scanner.scan():
        if each in removable:
            freed += each.size
            each.remove()
    say(f"Freed {decimal(freed)}.")


def _shown(path: Path) -> Path:
    return path.relative_to(root) if path.is_relative_to(root := project_root()) else path
