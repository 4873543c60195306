"""Before long work: fetch all that it needs, check the disk, and try each kind of run."""

import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

from promptrig.console import say
from promptrig.environment import project_root, state_folder
from promptrig.errors import UserError
from promptrig.files import value_hash, write_text
from promptrig.scheduler import attempts, stale
from promptrig.scheduler.coordinator import Pool
from promptrig.scheduler.dry_run import Costs, size_text
from promptrig.scheduler.dvc_adapter import Node
from promptrig.scheduler.progress import Board, elapsed
from promptrig.scheduler.stale import forecast
from promptrig.schema import PrepareArgs, Stage
from promptrig.specs import RunSpec

# Days on a CPU, and hours on a GPU.
LONG_STEPS = 20_000
DATA_STEPS = ("prepare", "parse", "mine", "split")
# Runs that differ in nothing else take the same path through the code, and the same memory.
NOT_OF_A_KIND = {
    *("paper", "profile", "task", "method", "variant", "kind", "source_task", "shots", "seed"),
    *("learning_rate", "spc_learning_rate", "spc_weight", "joint_clipping"),
    *("scheduler", "warmup", "weight_decay", "epochs"),
    *("train_share", "validation_share", "validations_per_epoch", "patience", "metric"),
    *("template", "masking", "prompt_start", "prompt_length", "batch_size", "micro_batch_size"),
}
SECONDS_BETWEEN_LOOKS = 0.2


def kinds_of_run(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """Of each kind, the run with the longest prompt. The rows in one pass tell kinds apart too."""
    kinds = {}
    for spec in sorted(specs, key=lambda spec: spec.prompt_length or 0):
        rows = spec.epochs and min(spec.batch_size, spec.micro_batch_size or spec.batch_size)
        kinds[value_hash([spec.model_dump(exclude=NOT_OF_A_KIND), rows])] = spec
    return list(kinds.values())


def _prepares_own_data(stage: Stage) -> bool:
    return isinstance(stage.args, PrepareArgs) and stage.args.out.parent.name == "own"


class Preflight:
    """`build` runs stages with all that they need."""

    def __init__(
        self,
        nodes: Sequence[Node],
        pool: Pool,
        board: Board,
        build: Callable[[list[Node]], None],
        hardware: str,
    ) -> None:
        self._nodes, self._pool, self._board, self._build = nodes, pool, board, build
        self._stages = {node: stage for node in nodes if (stage := stale.planned_stage(node))}
        self._hardware = hardware

    def is_due(self) -> bool:
        """Whether the work is long, and has a stage that no preflight has passed."""
        if all(self._mark(node).exists() for node in self._training(self._nodes)):
            return False
        # Only a user's own data must be prepared before its steps can be counted.
        own = [node for node, stage in self._stages.items() if _prepares_own_data(stage)]
        self._build(own)
        # Asking DVC what is stale takes seconds, which short work is spared.
        at_most = Costs(self._nodes, stale=[node for node in self._nodes if node not in own])
        if not self._is_long(self._nodes, at_most):
            return False
        stale = forecast(self._nodes)
        to_run = self._training([each.node for each in stale if not each.cached])
        is_new = not all(self._mark(node).exists() for node in to_run)
        return is_new and self._is_long(to_run, Costs(self._nodes, [each.node for each in stale]))

    def run(self) -> bool:
        """False if a data stage failed, which the board has shown. Other faults are raised."""
        from promptrig.scheduler.backbones import fetch

        stale = [each.node for each in forecast(self._nodes) if not each.cached]
        training = self._training(stale)
        specs = kinds_of_run(self._specs(training))
        for spec in {(spec.backbone, spec.backbone_revision): spec for spec in specs}.values():
            say(f"Preflight: fetching {spec.backbone}.")
            fetch(spec)
        self._build([node for node, stage in self._stages.items() if stage.args.step in DATA_STEPS])
        if not self._board.all_good:
            return False
        self._check_space(training)
        specs.sort(key=lambda spec: spec.devices_per_run)
        for devices, group in groupby(specs, lambda spec: spec.devices_per_run):
            self._try(list(group), devices)
        for node in training:
            write_text(self._mark(node), "")
        say("Preflight: passed.")
        return True

    def _training(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if stale.planned_jobs(self._stages.get(node))]

    def _specs(self, nodes: Sequence[Node]) -> list[RunSpec]:
        return [job.spec for node in nodes for job in stale.planned_jobs(self._stages.get(node))]

    def _is_long(self, nodes: Sequence[Node], costs: Costs) -> bool:
        is_paper = any(spec.profile == "paper" for spec in self._specs(nodes))
        return is_paper or sum(costs.steps(node) or 0 for node in nodes) >= LONG_STEPS

    def _mark(self, node: Node) -> Path:
        passed = [self._stages[node].model_dump(mode="json"), self._hardware]
        return state_folder() / "preflight" / value_hash(passed)

    def _check_space(self, training: Sequence[Node]) -> None:
        disks = list(filter(None, map(Costs(self._nodes, stale=[]).disk, training)))
        at_once = len(self._pool.lanes.training.slots)
        checkpoints = sum(sorted(disk.checkpoints for disk in disks)[-at_once:])
        needed = sum(disk.kept for disk in disks) + checkpoints
        free = shutil.disk_usage(project_root()).free
        sizes = f"{size_text(needed)}, {size_text(checkpoints)} of it for checkpoints"
        if needed > free:
            raise UserError(
                f"The stale stages need about {sizes}, and {size_text(free)} is free. Make room, "
                "run fewer at once, or start all the same with --no-preflight."
            )
        say(f"Preflight: the stale stages need about {sizes}. {size_text(free)} is free.")

    def _try(self, specs: Sequence[RunSpec], devices: int) -> None:
        pool, name = self._pool, f"preflight@{devices}"
        arguments = [spec.model_dump_json() for spec in specs]
        command = [sys.executable, "-P", "-m", "promptrig.scheduler.smoke_test", *arguments]
        inputs = value_hash([arguments, self._hardware])
        attempt = pool.attempts.get(name)
        if attempt and not (attempt.inputs == inputs and pool.state(attempt)):
            pool.runner(attempt).stop(attempt, signal.SIGKILL)
            pool.forget(name)
        while name not in pool.attempts:
            if place := pool.lanes.training.place(devices, pool.taken()):
                pool.start(name, [command], project_root(), place, devices, inputs)
            time.sleep(SECONDS_BETWEEN_LOOKS)
        attempt = pool.attempts[name]
        say(f"Preflight: trying each kind of run, {len(specs)} in all.")
        try:
            with self._board.shown():
                while state := pool.state(attempt):
                    self._board.view([(attempt, state)])
                    time.sleep(SECONDS_BETWEEN_LOOKS)
            if attempt.status() != 0:
                raise UserError(
                    f"The preflight failed after {elapsed(attempt)}, and nothing was trained. "
                    f"--no-preflight skips it.\n{pool.failure(attempt).removeprefix('Error: ')}"
                )
            self._board.warn(attempts.logged_warnings(attempt.log))
            say(attempt.printed.read_text(encoding="utf-8").rstrip())
        finally:
            if pool.state(attempt):
                pool.runner(attempt).stop(attempt, signal.SIGKILL)
            pool.forget(name)
