"""`promptrig run`."""

from typing import Annotated

from typer import Argument, Exit, Option


def run(
    targets: Annotated[list[str] | None, Argument(metavar="[TARGET]...")] = None,
    jobs: Annotated[int, Option(metavar="N", min=1, help="N stages at once.")] = 1,
    threads: Annotated[int | None, Option(metavar="N", min=1, help="For each stage.")] = None,
) -> None:
    """Run the stale stages in parallel."""
    from promptrig.scheduling.lanes import on_cores
    from promptrig.scheduling.session import build

    raise Exit(build(targets or [], on_cores(jobs, threads)))
