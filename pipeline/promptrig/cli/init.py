"""`promptrig init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from promptrig.console import say
from promptrig.errors import UserError


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the workspace goes.")],
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Your examples. Default: a small sample.")
    ] = None,
    source: Annotated[
        list[str] | None, Option(metavar="COL", help="The input column. It may repeat.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The output column.")] = None,
    domain: Annotated[
        str | None, Option(metavar="COL", help="Adds few-shot transfer between its values.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Keep each of its values in one split.")
    ] = None,
    metric: Annotated[
        str, Option(metavar="NAME", help="rouge2, rougeL, accuracy or f1.")
    ] = "rouge2",
    model: Annotated[
        str | None, Option(metavar="NAME", help="A BART or T5: a hub name or a folder.")
    ] = None,
) -> None:
    """Make a workspace in which `dvc repro` compares the methods on your data."""
    from promptrig.workspace.creation import create_workspace

    columns = {"source": source or None, "target": target, "domain": domain, "group": group}
    if data is None and any(columns.values()):
        raise UserError("Columns need a file. Give --data too.")
    if data is not None and not (source and target):
        raise UserError("--data needs --source and --target.")
    task = create_workspace(folder, data, columns | {"metric": metric, "backbone": model})
    say(f"Now run `dvc repro` in {folder}. The table will be results/own/tables/{task}.md.")
