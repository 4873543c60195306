"""One `promptrig run`, from the plan to its exit status."""

import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from typing import NoReturn

from promptrig.config.params import Params
from promptrig.config.validate import read_params
from promptrig.console import say
from promptrig.environment import project_root
from promptrig.plan.build import TRAINS_ELSEWHERE
from promptrig.scheduler import dry_run, resources
from promptrig.scheduler.coordinator import Coordinator, Pool, exiting
from promptrig.scheduler.dvc_adapter import Ledger, Node, Project, open_project
from promptrig.scheduler.local import environment, shell_status
from promptrig.scheduler.preflight import Preflight
from promptrig.scheduler.progress import Board
from promptrig.scheduler.slurm import Slurm, check_slurm
from promptrig.scheduler.stale import PLAN

STAGE_FAILED = 1
# What decides which machine a job gets.
SLURM_HARDWARE = {"partition", "use_gpus", "gpu_type", "memory_gb", "setup", "options"}


def list_stale(targets: Sequence[str]) -> str:
    with _opened() as (project, ledger):
        return dry_run.listing(_plan(project, ledger, targets, trains_elsewhere=True))


def build(
    targets: Sequence[str],
    here: resources.Lanes | None,
    threads: int | None,
    preflight: bool | None,
) -> None:
    """Without lanes `here`, training goes to Slurm. A failure or a signal raises SystemExit."""
    with _opened() as (project, ledger):
        # The plan names any mistake in these.
        params = _params()
        slurm = params.slurm
        if here:
            given_gpus = here.training.kind == "gpu" and resources.check_gpus(params.allow_cpu)
        else:
            check_slurm(slurm)
            given_gpus = slurm.use_gpus
        nodes = _plan(project, ledger, targets, trains_elsewhere=not here and slurm.use_gpus)
        places = here or resources.on_slurm(slurm.max_jobs, threads)
        if given_gpus:
            places = resources.expecting_gpus(places, params.allow_cpu)
        pool = Pool(places, Slurm(slurm))
        board = Board([node.name for node in nodes])

        def build_with_needs(wanted: Sequence[Node]) -> None:
            coordinator = Coordinator(pool, ledger, board)
            if wanted:
                coordinator.build(_but_the_plan(project.select([node.name for node in wanted])))
            if coordinator.signals:
                _give_up(board, 128 + coordinator.signals[0])

        hardware = slurm.model_dump_json(include=SLURM_HARDWARE)
        if here:
            hardware = f"{socket.gethostname()} {here.training.kind}"
        checks = Preflight(nodes, pool, board, build_with_needs, hardware)
        if (preflight or (preflight is None and checks.is_due())) and not checks.run():
            say("The preflight could not prepare the data, and nothing was trained.")
            _give_up(board, STAGE_FAILED)
        build_with_needs(nodes)
    if not board.all_good:
        _give_up(board, STAGE_FAILED)
    if nodes:
        say(f"Stages: {board.summary()}")


def _give_up(board: Board, status: int) -> NoReturn:
    say(f"Stages: {board.summary()} The same command does what is left.")
    sys.exit(status)


@contextmanager
def _opened() -> Iterator[tuple[Project, Ledger]]:
    root = project_root()
    with exiting(), chdir(root), open_project(root) as project:
        ledger = Ledger(project)
        try:
            yield project, ledger
        finally:
            ledger.write()


def _params() -> Params:
    path = project_root() / "params.yaml"
    return read_params(path)[0] if path.exists() else Params()


def _plan(
    project: Project, ledger: Ledger, targets: Sequence[str], trains_elsewhere: bool
) -> list[Node]:
    """The old plan stays until the new one replaces it, since a queued job may need it."""
    nodes = project.select(targets)
    for plan in (node for node in nodes if node.name == PLAN):
        variables = plan.variables() | ({TRAINS_ELSEWHERE: "1"} if trains_elsewhere else {})
        for command in plan.commands():
            settings = environment(variables)
            if code := subprocess.call(command, cwd=plan.folder, env=settings, stdout=sys.stderr):
                sys.exit(shell_status(code))
        ledger.record(plan)
    for node in nodes:
        node.needs = [name for name in node.needs if name != PLAN]
    return _but_the_plan(nodes)


def _but_the_plan(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.name != PLAN]
