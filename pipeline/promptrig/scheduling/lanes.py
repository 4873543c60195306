"""Where a stage runs, and how many run at once."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import psutil

from promptrig.config.catalogue import WITHOUT_GPU
from promptrig.errors import UserError
from promptrig.tracking.location import ON_ANOTHER_HOST

THREADS = "OMP_NUM_THREADS"
VISIBLE = "CUDA_VISIBLE_DEVICES"
# Beside the GPUs or the cluster, this host prepares data and builds tables.
LIGHT_STAGES_AT_ONCE = 2


class Place(NamedTuple):
    slots: list[str]
    variables: dict[str, str]
    on_slurm: bool


@dataclass(frozen=True)
class Lane:
    """`kind` is cpu, gpu or slurm. A GPU's slot has its name in CUDA_VISIBLE_DEVICES."""

    kind: str
    slots: Sequence[str]
    variables: Mapping[str, str]

    def place(self, devices: int, taken: Collection[str]) -> Place | None:
        """None while there is no room."""
        if self.kind == "gpu" and devices > len(self.slots):
            raise UserError(f"devices_per_run is {devices}, and --devices names {len(self.slots)}.")
        count = 1 if self.kind == "slurm" else min(max(devices, 1), len(self.slots))
        free = [slot for slot in self.slots if f"{self.kind} {slot}" not in taken][:count]
        if len(free) < count:
            return None
        visible = {VISIBLE: ",".join(free)} if self.kind == "gpu" else {}
        slots = [f"{self.kind} {slot}" for slot in free]
        return Place(slots, {**self.variables, **visible}, self.kind == "slurm")


class Lanes(NamedTuple):
    training: Lane
    light: Lane


def on_cores(jobs: int, threads: int | None) -> Lanes:
    lane = Lane("cpu", _numbered(jobs), _threads(threads, cores() // jobs))
    return Lanes(lane, lane)


def on_gpus(gpus: Sequence[str], threads: int | None) -> Lanes:
    share = _threads(threads, cores() // len(gpus))
    return Lanes(Lane("gpu", gpus, share), _light_lane(share))


def on_slurm(max_jobs: int, threads: int | None) -> Lanes:
    # A warm process would end with the job that started it.
    variables = {ON_ANOTHER_HOST: "1", "PROMPTRIG_WARM_START": "0"}
    variables |= {THREADS: str(threads)} if threads else {}
    return Lanes(Lane("slurm", _numbered(max_jobs), variables), _light_lane(_threads(None, 1)))


def expecting_gpus(lanes: Lanes, allow_cpu: bool) -> Lanes:
    """A training stage that then finds no GPU refuses, or with `allow_cpu` warns."""
    variables = {**lanes.training.variables, WITHOUT_GPU: "warn" if allow_cpu else "refuse"}
    return lanes._replace(training=replace(lanes.training, variables=variables))


def _light_lane(threads: Mapping[str, str]) -> Lane:
    return Lane("cpu", _numbered(LIGHT_STAGES_AT_ONCE), {**threads, VISIBLE: ""})


def _numbered(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def cores() -> int:
    """Without hyper-threads, which slow matrix products down."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (allowed, psutil.cpu_count(logical=False))), default=1)


def _threads(asked: int | None, share: int) -> dict[str, str]:
    if asked is None and os.environ.get(THREADS):
        return {}
    return {THREADS: str(asked or max(share, 1))}
