"""One `promptrig run`, from the plan to its exit status."""

import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager

from promptrig.console import say
from promptrig.environment import project_root
from promptrig.scheduling.board import GOOD, Board
from promptrig.scheduling.coordinator import Coordinator
from promptrig.scheduling.host import Host
from promptrig.scheduling.lanes import Lanes
from promptrig.scheduling.ledger import Ledger
from promptrig.scheduling.planned import PLAN
from promptrig.scheduling.pool import Pool
from promptrig.scheduling.project import Node, open_project
from promptrig.scheduling.worker import environment, shell_status

STAGE_FAILED = 1


def build(targets: Sequence[str], lanes: Lanes) -> int:
    with _planned(targets, {}) as (nodes, ledger):
        board = Board([node.name for node in nodes])
        coordinator = Coordinator(Pool(lanes, Host()), ledger, board)
        coordinator.build(nodes)
    say(f"Stages: {board.summary()}" if nodes else "There is nothing but the plan.")
    if coordinator.signals:
        return 128 + coordinator.signals[0]
    return 0 if all(outcome in GOOD for outcome in board.outcomes.values()) else STAGE_FAILED


@contextmanager
def _planned(
    targets: Sequence[str], variables: Mapping[str, str]
) -> Iterator[tuple[list[Node], Ledger]]:
    """Run the plan, and yield the other stages that the targets need."""
    with chdir(project_root()), open_project(project_root()) as project:
        nodes, ledger = project.select(targets), Ledger(project)
        try:
            for plan in (node for node in nodes if node.name == PLAN):
                _run_plan(plan, variables)
                ledger.record(plan)
            others = [node for node in nodes if node.name != PLAN]
            for node in others:
                node.needs = [name for name in node.needs if name != PLAN]
            yield others, ledger
        finally:
            ledger.write()


def _run_plan(plan: Node, variables: Mapping[str, str]) -> None:
    """The old plan stays until the new one replaces it, since a queued job may need it."""
    for command in plan.commands():
        settings = environment({**plan.variables(), **variables})
        if code := subprocess.call(command, cwd=plan.folder, env=settings, stdout=sys.stderr):
            raise SystemExit(shell_status(code))
