"""`promptrig clean`."""

import sys
from typing import Annotated

from typer import Option, confirm

from promptrig.console import say
from promptrig.environment import project_root
from promptrig.errors import UserError


def clean(yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Show, then remove, orphaned checkpoints and caches."""
    from rich.filesize import decimal

    from promptrig.workspace.leftovers import Survey

    root = project_root()
    if not (root / "params.yaml").is_file():
        raise UserError(f"{root} has no params.yaml. Run this in a checkout or a workspace.")
    survey = Survey()
    found = survey.leftovers()
    for each in found:
        fate = "remove" if each.removable else "keep"
        print(fate, decimal(each.size), each.path.relative_to(root), each.reason, sep="\t")
    shown = [each for each in found if each.removable]
    if not shown:
        say("There is nothing to remove.")
        return
    size = decimal(sum(each.size for each in shown))
    if not yes and not (sys.stdin.isatty() and confirm(f"Remove {size}?", err=True)):
        say(f"Nothing was removed. With --yes, this frees {size}.")
        return
    # Looked at again, since a stage may have started while the question stood.
    freed = 0
    for each in survey.leftovers():
        if each in shown:
            freed += each.size
            each.remove()
    say(f"Freed {decimal(freed)}.")
