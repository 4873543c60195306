"""The commands that work in a checkout or a workspace.

Each imports what it needs in its body, so that `--help` and the other commands start quickly.
"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

from promptrig.cli.options import OutFile
from promptrig.console import say
from promptrig.environment import project_root
from promptrig.errors import UserError


def run(
    targets: Annotated[
        list[str] | None,
        Argument(metavar="[TARGET]...", help="Stages of dvc.yaml, or claims. The default is all."),
    ] = None,
    devices: Annotated[
        str | None, Option(metavar="0,1", help="Train on these GPUs, or on all.")
    ] = None,
    per_gpu: Annotated[
        int | None, Option(metavar="N", min=1, help="The most stages that share one GPU.")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Run N stages at once, sharing the cores.")
    ] = None,
    slurm: Annotated[bool, Option("--slurm", help="Train as jobs: see params.yaml.")] = False,
    dry: Annotated[bool, Option("--dry", help="Only list what is stale, and its cost.")] = False,
    profile: Annotated[
        str | None, Option(metavar="NAME", help="First switch params.yaml to this profile.")
    ] = None,
    threads: Annotated[
        int | None, Option(metavar="N", min=1, help="For each stage, in place of its share.")
    ] = None,
    preflight: Annotated[
        bool | None,
        Option(help="First fetch everything and try each kind of run. Long work does by default."),
    ] = None,
    probe: Annotated[
        bool, Option(help="With --dry, time a few steps to estimate the hours.")
    ] = True,
) -> None:
    """Run the stale stages in parallel, or only those that a claim rests on."""
    from promptrig.scheduler import resources, session
    from promptrig.scheduler.timing import Timer

    choices = sum((devices is not None, jobs is not None, slurm))
    if not (choices or dry) and session.are_claims(targets or []):
        choices = jobs = 1
    if choices > 1 or not (choices or dry):
        raise UserError("Give one of --devices all, --jobs N, --slurm and --dry.")
    if not (probe or dry):
        raise UserError("--no-probe goes with --dry.")
    if dry and preflight:
        raise UserError("--dry trains nothing, so it has no preflight.")
    if per_gpu and devices is None:
        raise UserError("--per-gpu goes with --devices.")
    gpus = []
    if devices is not None:
        # A dry run may count on more GPUs than this machine has.
        is_assumed = dry and devices != resources.ALL_DEVICES
        gpus = devices.split(",") if is_assumed else resources.parse_devices(devices)
    if profile is not None:
        session.switch_profile(profile)
    if dry:
        at_once = jobs or len(gpus) or 1
        shared = max(resources.cores() // at_once, 1) if at_once > 1 else None
        # This machine's speed says nothing of a cluster's.
        timer = Timer(threads or shared, at_once) if probe and not slurm else None
        print(session.list_stale(targets or [], timer))
        return
    local = None
    if jobs is not None:
        local = resources.on_cores(jobs, threads)
    elif gpus:
        local = resources.on_gpus(gpus, threads, per_gpu)
    session.build(targets or [], local, threads, preflight)


def rows(
    task: Annotated[str, Argument(metavar="TASK", help="One of own_tasks.")],
    split: Annotated[
        str, Option(metavar="NAME", help="test, validation, train or one of more_tests.")
    ] = "test",
    out: OutFile = None,
) -> None:
    """Print a split's rows with their ids as CSV, for another system to predict."""
    from promptrig.data.writers import check_writable, csv_lines, write_table
    from promptrig.plan.rows import handed_out

    table = handed_out(project_root() / "params.yaml", task, split)
    nothing = [()] * len(table.rows)
    if out:
        check_writable(table, out := out.expanduser())
        write_table(table, [], nothing, out)
        say(f"Wrote {len(table.rows):,} rows to {out}.")
    else:
        print(*csv_lines(table, [], nothing), sep="\n")


def mirror() -> None:
    """Add the runs of the workspace, and of DVC's saved experiments, to MLflow."""
    from promptrig.tracking.rebuild import mirror_everything

    mirror_everything()


def ui(port: Annotated[int, Option(metavar="N", help="On 127.0.0.1.")] = 5000) -> None:
    """Mirror the runs, serve MLflow, and print the address of their scores."""
    from promptrig.tracking.ui import serve

    mirror()
    serve(port)


def pick(
    task: Annotated[str, Argument(metavar="TASK", help="Such as qrecc, or mrpc_small.")],
    method: Annotated[str, Argument(metavar="METHOD", help="Such as spc_prompt_vocab.")],
    write: Annotated[bool, Option("--write", help="Keep the winner in params.yaml.")] = False,
) -> None:
    """Rank the settings tried for one task and method, by validation score."""
    from promptrig.config.validate import read_params
    from promptrig.plan.pick import keep_winner, rank
    from promptrig.tracking.rebuild import every_run

    params_file = project_root() / "params.yaml"
    candidates = rank(every_run(), read_params(params_file)[0].profile, task, method)
    print("validation", "seeds", *candidates[0].settings, sep="\t")
    for each in candidates:
        print(f"{each.score:.2f}", each.seeds, *each.settings.values(), sep="\t")
    if write:
        keep_winner(params_file, task, method, candidates[0])
        say(f"The first line's settings are now under overrides.{task}.{method}.")


def compare(
    a: Annotated[str, Argument(metavar="A", help="A run folder, a method or a DVC experiment.")],
    b: Annotated[str, Argument(metavar="B", help="Another of the same kind, or `baseline`.")],
    task: Annotated[str | None, Option(metavar="NAME", help="Only this task.")] = None,
    method: Annotated[str | None, Option(metavar="NAME", help="Only this method.")] = None,
) -> None:
    """Print the paired difference A - B on test data, with its interval."""
    from promptrig import compare as paired

    lines = paired.compare(a, b, task, method)
    print(*paired.Difference._fields, sep="\t")
    for line in lines:
        cells = (f"{each:z.2f}" if isinstance(each, float) else each for each in line)
        print(*("" if cell is None else cell for cell in cells), sep="\t")


def upgrade(
    search: Annotated[bool, Option("--search", help="The search stages, as always.")] = False,
    domains: Annotated[bool, Option("--domains", help="The domain stages, used or not.")] = False,
) -> None:
    """Add the stages and keys that a workspace's dvc.yaml and params.yaml lack."""
    from promptrig.workspace.upgrade import upgrade_workspace

    added = upgrade_workspace(project_root(), domains)
    say(f"Added {', '.join(added)}." if added else "This workspace is up to date.")


def stage(step: str, arguments: Annotated[list[str] | None, Argument()] = None) -> None:
    """Run one stage of a workspace's dvc.yaml."""
    from promptrig.stages.launch import launch

    launch(step, arguments or [])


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
