"""`promptrig export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from promptrig.cli.options import Run
from promptrig.console import say


def export(
    run: Run, folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")]
) -> None:
    """Write a run as a folder that transformers or PEFT loads."""
    from promptrig.export.refusals import check_exportable
    from promptrig.runs.folder import RunFolder

    check_exportable(RunFolder.open(run.expanduser()))

    from promptrig.export.folder import export_run

    export_run(run, folder)
    say(f"Exported. {folder / 'README.md'} shows how to load it.")
