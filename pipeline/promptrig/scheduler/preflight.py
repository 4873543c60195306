"""The checks before long work, which find a failure in minutes instead of days.

They download the models, prepare the data, check the disk space, and try each kind of run.
"""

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
from promptrig.scheduler import attempts
from promptrig.scheduler.coordinator import AttemptPool
from promptrig.scheduler.dry_run import Costs, size_text
from promptrig.scheduler.dvc_adapter import Node
from promptrig.scheduler.progress import ProgressView, elapsed
from promptrig.scheduler.stale import forecast, planned_stage
from promptrig.schema import PrepareArgs, Stage, planned_jobs
from promptrig.specs import RunSpec

# This many steps take days on a CPU, and hours on a GPU.
LONG_STEPS = 20_000
DATA_STEPS = ("prepare", "parse", "mine", "split")
POLL_SECONDS = 0.2


class Preflight:
    """`build` runs stages with their dependencies. A pass holds only for the same `hardware`."""

    def __init__(
        self,
        nodes: Sequence[Node],
        pool: AttemptPool,
        progress: ProgressView,
        build: Callable[[list[Node]], None],
        hardware: str,
    ) -> None:
        self._nodes, self._pool, self._progress, self._build = nodes, pool, progress, build
        self._stages = {node: stage for node in nodes if (stage := planned_stage(node))}
        self._hardware = hardware

    def is_due(self) -> bool:
        """Whether the work is long, and has a stage that has not passed a preflight yet."""
        if all(self._passed_marker(node).exists() for node in self._training_nodes(self._nodes)):
            return False
        # Only a user's own data must be prepared before its steps can be counted.
        own = [node for node, stage in self._stages.items() if _prepares_own_data(stage)]
        self._build(own)
        # Asking DVC what is stale takes seconds, so skip that if even all the work is short.
        upper_bound = Costs(self._nodes, stale=[node for node in self._nodes if node not in own])
        if not self._is_long(self._nodes, upper_bound):
            return False
        stale = forecast(self._nodes)
        to_run = self._training_nodes([each.node for each in stale if not each.cached])
        is_new = not all(self._passed_marker(node).exists() for node in to_run)
        return is_new and self._is_long(to_run, Costs(self._nodes, [each.node for each in stale]))

    def run(self) -> bool:
        """Return False if a data stage failed, which is already shown. Raise any other failure."""
        from promptrig.models.download import fetch

        stale = [each.node for each in forecast(self._nodes) if not each.cached]
        training = self._training_nodes(stale)
        specs = kinds_of_run(self._specs(training))
        for spec in {(spec.backbone, spec.backbone_revision): spec for spec in specs}.values():
            say(f"Preflight: fetching {spec.backbone}.")
            fetch(spec)
        self._build([node for node, stage in self._stages.items() if stage.args.step in DATA_STEPS])
        if not self._progress.all_succeeded:
            return False
        self._check_space(training)
        specs.sort(key=lambda spec: spec.devices_per_run)
        for devices, group in groupby(specs, lambda spec: spec.devices_per_run):
            self._smoke_test(list(group), devices)
        for node in training:
            write_text(self._passed_marker(node), "")
        say("Preflight: passed.")
        return True

    def _training_nodes(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if planned_jobs(self._stages.get(node))]

    def _specs(self, nodes: Sequence[Node]) -> list[RunSpec]:
        return [job.spec for node in nodes for job in planned_jobs(self._stages.get(node))]

    def _is_long(self, nodes: Sequence[Node], costs: Costs) -> bool:
        is_paper = any(spec.profile == "paper" for spec in self._specs(nodes))
        return is_paper or sum(costs.steps(node) or 0 for node in nodes) >= LONG_STEPS

    def _passed_marker(self, node: Node) -> Path:
        passed = [self._stages[node].model_dump(mode="json"), self._hardware]
        return state_folder() / "preflight" / value_hash(passed)

    def _check_space(self, training: Sequence[Node]) -> None:
        disks = list(filter(None, map(Costs(self._nodes, stale=[]).disk, training)))
        at_once = len(self._pool.resources.training.slots)
        checkpoints = sum(sorted(disk.checkpoints for disk in disks)[-at_once:])
        needed = sum(disk.kept for disk in disks) + checkpoints
        free = shutil.disk_usage(project_root()).free
        sizes = f"{size_text(needed)}, {size_text(checkpoints)} of it for checkpoints"
        if needed > free:
            raise UserError(
                f"The stale stages need about {sizes}, and {size_text(free)} is free. Make room, "
                "run fewer at once, or start anyway with --no-preflight."
            )
        say(f"Preflight: the stale stages need about {sizes}. {size_text(free)} is free.")

    def _smoke_test(self, specs: Sequence[RunSpec], devices: int) -> None:
        """Run `probe` in a training slot, so that it meets the real hardware."""
        pool, name = self._pool, f"preflight@{devices}"
        arguments = [spec.model_dump_json() for spec in specs]
        command = [sys.executable, "-P", "-m", "promptrig.scheduler.probe", *arguments]
        inputs = value_hash([arguments, self._hardware])
        attempt = pool.attempts.get(name)
        if attempt and not (attempt.inputs == inputs and pool.state(attempt)):
            pool.executor(attempt).stop(attempt, signal.SIGKILL)
            pool.forget(name)
        while name not in pool.attempts:
            if allocation := pool.resources.training.allocate(devices, pool.taken()):
                pool.start(name, [command], project_root(), allocation, devices, inputs)
            time.sleep(POLL_SECONDS)
        attempt = pool.attempts[name]
        say(f"Preflight: trying each kind of run, {len(specs)} in all.")
        try:
            with self._progress.shown():
                while state := pool.state(attempt):
                    self._progress.refresh([(attempt, state)])
                    time.sleep(POLL_SECONDS)
            if attempt.status() != 0:
                raise UserError(
                    f"The preflight failed after {elapsed(attempt)}, and nothing was trained. "
                    f"--no-preflight skips it.\n{pool.failure(attempt).removeprefix('Error: ')}"
                )
            self._progress.warn(attempts.logged_warnings(attempt.log))
            say(attempt.stdout.read_text(encoding="utf-8").rstrip())
        finally:
            if pool.state(attempt):
                pool.executor(attempt).stop(attempt, signal.SIGKILL)
            pool.forget(name)


def kinds_of_run(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """One run of each kind: the one with the longest prompt, which needs the most memory."""
    kinds = {}
    for spec in sorted(specs, key=lambda spec: spec.tuning.virtual_tokens()):
        # The size of a forward pass sets the memory, so it distinguishes kinds too.
        rows = spec.epochs and min(spec.batch_size, spec.micro_batch_size or spec.batch_size)
        kinds[spec.task, spec.cost_kind, rows, spec.loss, spec.num_beams, spec.devices_per_run] = (
            spec
        )
    return list(kinds.values())


def _prepares_own_data(stage: Stage) -> bool:
    return isinstance(stage.args, PrepareArgs) and stage.args.out.parent.name == "own"
