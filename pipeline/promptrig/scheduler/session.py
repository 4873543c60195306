"""One `promptrig run`: lock the project, run the plan stage, then list or run the stale stages."""

import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from itertools import chain
from typing import NoReturn

from promptrig.config.params import Params
from promptrig.config.resolve import PROFILES, load_profile
from promptrig.config.validate import edit_params, read_params
from promptrig.console import say
from promptrig.environment import project_root
from promptrig.errors import UserError, suggestion
from promptrig.plan.mistakes import TRAINS_ELSEWHERE
from promptrig.report.render import verdicts_markdown
from promptrig.scheduler import dry_run, resources
from promptrig.scheduler.claim_targets import ClaimTarget, claim_target, known_claims
from promptrig.scheduler.coordinator import AttemptPool, Coordinator, exit_on_signals
from promptrig.scheduler.dvc_adapter import Node, Project, Recorder, open_project
from promptrig.scheduler.local import environment, shell_status
from promptrig.scheduler.preflight import Preflight
from promptrig.scheduler.progress import ProgressView
from promptrig.scheduler.schedule import scheduled
from promptrig.scheduler.slurm import SlurmExecutor, check_slurm
from promptrig.scheduler.stale import PLAN
from promptrig.scheduler.timing import Timer

STAGE_FAILED = 1
# The Slurm settings that decide which machine a job gets.
SLURM_HARDWARE = {"partition", "use_gpus", "gpu_type", "memory_gb", "setup", "options"}


def list_stale(targets: Sequence[str], timer: Timer | None = None) -> str:
    """The text that `promptrig run --dry` prints. With a `timer`, it includes the hours."""
    with _locked_project() as (project, recorder):
        nodes, _ = _run_plan(project, recorder, targets, trains_elsewhere=True)
        return dry_run.listing(nodes, timer)


def switch_profile(name: str) -> None:
    """The seeds change with it, unless the user has chosen others than the profile's."""
    params = _read_params()
    if params.profile == "own":
        raise UserError("--profile chooses among the papers' profiles, which a workspace lacks.")
    if name not in (known := sorted({path.stem for path in PROFILES.iterdir()} - {"own"})):
        raise UserError(f"There is no profile {name}. {suggestion(name, known)}")
    seeds, usual = params.seeds, load_profile(name).seeds
    if seeds == load_profile(params.profile).seeds:
        seeds = usual
    elif len(seeds) < len(usual):
        say(f"Warning: {name} is meant for {len(usual)} seeds, and params.yaml has {seeds}.")
    if name != params.profile:
        # With the lock, since a command that is running reads the same file.
        with _locked_project(), edit_params(project_root() / "params.yaml") as written:
            written["profile"] = name
            # In place, so that the list stays on one line.
            written.setdefault("seeds", [])[:] = seeds
        say(f"params.yaml now has the profile {name}, and the seeds {seeds}.")


def are_claims(targets: Sequence[str]) -> bool:
    return bool(targets) and set(known_claims(_read_params())) >= set(targets)


def build(
    targets: Sequence[str],
    local: resources.Resources | None,
    threads: int | None,
    preflight: bool | None,
) -> None:
    """Bring `targets` up to date. Training uses the `local` resources or, without them, Slurm.

    A failed stage or a signal raises SystemExit.
    """
    with _locked_project() as (project, recorder):
        # The plan stage reports any mistake in params.yaml.
        params = _read_params()
        slurm = params.slurm
        if local:
            given_gpus = local.training.kind == "gpu" and resources.check_gpus(params.allow_cpu)
        else:
            check_slurm(slurm)
            given_gpus = slurm.use_gpus
        elsewhere = not local and slurm.use_gpus
        nodes, claims = _run_plan(project, recorder, targets, elsewhere)
        available = local or resources.on_slurm(slurm.max_jobs, threads)
        if given_gpus:
            available = resources.expecting_gpus(available, params.allow_cpu)
        pool = AttemptPool(available, SlurmExecutor(slurm))
        progress = ProgressView([node.name for node in nodes])

        def build_with_dependencies(wanted: Sequence[Node]) -> None:
            coordinator = Coordinator(pool, recorder, progress)
            if wanted:
                coordinator.build(_without_plan(project.select([node.name for node in wanted])))
            if coordinator.signals:
                _exit_unfinished(progress, 128 + coordinator.signals[0])

        hardware = slurm.model_dump_json(include=SLURM_HARDWARE)
        if local:
            hardware = f"{socket.gethostname()} {local.training.kind}"
        checker = Preflight(nodes, pool, progress, build_with_dependencies, hardware)
        if (preflight or (preflight is None and checker.is_due())) and not checker.run():
            say("The preflight could not prepare the data, and nothing was trained.")
            _exit_unfinished(progress, STAGE_FAILED)
        if estimates := checker.estimates():
            pool.peaks_mb = {name: each.peak_mb for name, each in estimates.items()}
            nodes = scheduled(nodes, estimates, available.training, cheapest_first=not targets)
        build_with_dependencies(nodes)
        if claims and progress.all_succeeded:
            print(verdicts_markdown([claim.verdict() for claim in claims]))
    if not progress.all_succeeded:
        _exit_unfinished(progress, STAGE_FAILED)
    if nodes:
        say(f"Stages: {progress.summary()}")


@contextmanager
def _locked_project() -> Iterator[tuple[Project, Recorder]]:
    root = project_root()
    with exit_on_signals(), chdir(root), open_project(root) as project:
        recorder = Recorder(project)
        try:
            yield project, recorder
        finally:
            recorder.write()


def _read_params() -> Params:
    path = project_root() / "params.yaml"
    return read_params(path)[0] if path.exists() else Params()


def _run_plan(
    project: Project, recorder: Recorder, targets: Sequence[str], trains_elsewhere: bool
) -> tuple[list[Node], list[ClaimTarget]]:
    """Run the plan stage. Return the other stages that `targets` need, and the claims among them.

    The old plan is not deleted first, since a queued job may still need it.
    """
    known = known_claims(params := _read_params())
    nodes = project.select([PLAN if name in known else name for name in targets], known)
    for plan in (node for node in nodes if node.name == PLAN):
        variables = plan.variables() | ({TRAINS_ELSEWHERE: "1"} if trains_elsewhere else {})
        for command in plan.commands():
            env = environment(variables)
            if code := subprocess.call(command, cwd=plan.folder, env=env, stdout=sys.stderr):
                sys.exit(shell_status(code))
        recorder.record(plan)
    claims = {name: claim_target(name, params) for name in targets if name in known}
    if claims:
        stages = (claims[name].stages if name in claims else [name] for name in targets)
        nodes = project.select(list(chain.from_iterable(stages)))
    for node in nodes:
        node.needs = [name for name in node.needs if name != PLAN]
    return _without_plan(nodes), list(claims.values())


def _without_plan(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.name != PLAN]


def _exit_unfinished(progress: ProgressView, status: int) -> NoReturn:
    say(f"Stages: {progress.summary()} Run the same command to finish the rest.")
    sys.exit(status)
