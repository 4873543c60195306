"""`promptrig run`."""

from typing import Annotated

from typer import Argument, Option

from promptrig.errors import UserError


def run(
    targets: Annotated[
        list[str] | None,
        Argument(metavar="[TARGET]...", help="Stages of dvc.yaml, in order. The default is all."),
    ] = None,
    devices: Annotated[
        str | None, Option(metavar="0,1", help="Train one stage on each of these GPUs.")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Run N stages at once, sharing the cores.")
    ] = None,
    slurm: Annotated[bool, Option("--slurm", help="Train as jobs: see params.yaml.")] = False,
    dry: Annotated[bool, Option("--dry", help="Only list what is stale, and its cost.")] = False,
    threads: Annotated[
        int | None, Option(metavar="N", min=1, help="For each stage, in place of its share.")
    ] = None,
    preflight: Annotated[
        bool | None,
        Option(help="First fetch everything and try each kind of run. Long work does by default."),
    ] = None,
) -> None:
    """Run the stale stages in parallel."""
    places = sum((devices is not None, jobs is not None, slurm))
    if places > 1 or not (places or dry):
        raise UserError("Give one of --devices 0,1, --jobs N, --slurm and --dry.")
    if dry and preflight:
        raise UserError("--dry trains nothing, so it has no preflight.")
    from promptrig.scheduling import gpus, lanes, session

    if dry:
        print(session.list_stale(targets or []))
        return
    here = None
    if jobs is not None:
        here = lanes.on_cores(jobs, threads)
    elif devices is not None:
        here = lanes.on_gpus(gpus.named_gpus(devices), threads)
    session.build(targets or [], here, threads, preflight)
