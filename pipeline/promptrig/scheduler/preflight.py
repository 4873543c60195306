"""The checks before long work, which find a failure in minutes instead of days.

They download the models, prepare the data, check the disk space, and try and time each kind of run.
"""

import json
import shutil
import signal
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

from promptrig.config.params import GPU_PROFILES
from promptrig.console import say
from promptrig.environment import project_root, state_folder
from promptrig.errors import UserError
from promptrig.files import read_json, value_hash, write_json, write_text
from promptrig.scheduler import attempts
from promptrig.scheduler.coordinator import AttemptPool
from promptrig.scheduler.dry_run import Costs, size_text
from promptrig.scheduler.dvc_adapter import Node
from promptrig.scheduler.progress import ProgressView, elapsed
from promptrig.scheduler.stale import forecast, planned_stage
from promptrig.scheduler.timing import STAGE_RUNS, Estimate, probe_kind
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
        peaks, timed = self._smoke_test(specs), self._time(training)
        for node in training:
            seconds, peak_mb = timed.get(node.name, (None, 0))
            peak_mb = max(peak_mb, *(peaks[_kind(spec)] for spec in self._specs([node])))
            write_json(self._passed_marker(node), Estimate(seconds, peak_mb))
        say("Preflight: passed.")
        return True

    def estimates(self) -> dict[str, Estimate]:
        """Of the stages that have passed a preflight, now or before."""
        markers = {node: self._passed_marker(node) for node in self._training_nodes(self._nodes)}
        return {n.name: Estimate(*read_json(path)) for n, path in markers.items() if path.exists()}

    def _training_nodes(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if planned_jobs(self._stages.get(node))]

    def _specs(self, nodes: Sequence[Node]) -> list[RunSpec]:
        return [job.spec for node in nodes for job in planned_jobs(self._stages.get(node))]

    def _is_long(self, nodes: Sequence[Node], costs: Costs) -> bool:
        needs_gpu = any(spec.profile in GPU_PROFILES for spec in self._specs(nodes))
        return needs_gpu or sum(costs.steps(node) or 0 for node in nodes) >= LONG_STEPS

    def _passed_marker(self, node: Node) -> Path:
        passed = [self._stages[node].model_dump(mode="json"), self._hardware]
        return state_folder() / "preflight" / f"{value_hash(passed)}.json"

    def _check_space(self, training: Sequence[Node]) -> None:
        disks = list(filter(None, map(Costs(self._nodes, stale=[]).disk, training)))
        at_once = self._pool.resources.training.most_stages
        checkpoints = sum(sorted(disk.checkpoints for disk in disks)[-at_once:])
        needed = sum(disk.kept for disk in disks) + checkpoints
        free = shutil.disk_usage(project_root()).free
        sizes = f"{size_text(needed)}, {size_text(checkpoints)} of it for checkpoints"
        if needed > free:
            raise UserError(
                f"The stale stages need about {sizes}, and {size_text(free)} is free. Make room, "
                "run fewer at once (as with --per-gpu 1), or start anyway with --no-preflight."
            )
        say(f"Preflight: the stale stages need about {sizes}. {size_text(free)} is free.")

    def _smoke_test(self, specs: Sequence[RunSpec]) -> dict[Hashable, int]:
        """The peak memory of each kind of run."""
        peaks: dict[Hashable, int] = {}
        for devices in sorted({spec.devices_per_run for spec in specs}):
            group = [spec for spec in specs if spec.devices_per_run == devices]
            say(f"Preflight: trying each kind of run, {len(group)} in all.")
            arguments = [spec.model_dump_json() for spec in group]
            lines, found = self._on_a_slot(f"preflight@{devices}", "probe", arguments, devices)
            say("\n".join(lines))
            peaks.update(zip(map(_kind, group), found, strict=True))
        return peaks

    def _time(self, training: Sequence[Node]) -> dict[str, list[Any]]:
        costs = Costs(self._nodes, stale=[])
        # Runs go before their searches, whose trials can then share their probe.
        stages = {node.name: runs for node in reversed(training) if (runs := costs.runs(node))}
        if not stages:
            return {}
        text = STAGE_RUNS.dump_json(stages).decode()
        write_text(file := state_folder() / "preflight" / f"{value_hash(text)}.runs", text)
        say("Preflight: timing each kind of run.")
        try:
            estimates, problems = self._on_a_slot("preflight@time", "timing", [str(file)], 1)
        finally:
            file.unlink()
        for problem in problems:
            say(problem)
        return dict(estimates)

    def _on_a_slot(self, name: str, module: str, arguments: list[str], devices: int) -> Any:
        """The JSON that a module of this package prints, when it meets the real hardware."""
        pool = self._pool
        command = [sys.executable, "-P", "-m", f"promptrig.scheduler.{module}", *arguments]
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
            return json.loads(attempt.stdout.read_text(encoding="utf-8").splitlines()[-1])
        finally:
            if pool.state(attempt):
                pool.executor(attempt).stop(attempt, signal.SIGKILL)
            pool.forget(name)


def kinds_of_run(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """One run of each kind: the one with the longest prompt, which needs the most memory."""
    by_length = sorted(specs, key=lambda spec: spec.tuning.virtual_tokens())
    return list({_kind(spec): spec for spec in by_length}.values())


def _kind(spec: RunSpec) -> Hashable:
    return probe_kind(spec), spec.loss, spec.num_beams, spec.devices_per_run


def _prepares_own_data(stage: Stage) -> bool:
    return isinstance(stage.args, PrepareArgs) and stage.args.out.parent.name == "own"
