"""Where stages run, and how many run at once: cores, GPUs or Slurm jobs."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import psutil

from promptrig.console import say
from promptrig.environment import WITHOUT_GPU
from promptrig.errors import UserError
from promptrig.tracking.store import ON_ANOTHER_HOST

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


SURVEY = """
import json, torch
from promptrig.models.hardware import has_card, why_no_gpu
cause = why_no_gpu()
print(json.dumps([0 if cause else torch.cuda.device_count(), cause, has_card()]))
"""


class GpuSurvey(NamedTuple):
    usable: int
    # Why torch can use none.
    cause: str | None = None
    has_card: bool = True


def named_gpus(listed: str) -> list[str]:
    """The numbers count the GPUs that this process sees, as torch does."""
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*", listed):
        raise UserError(f"--devices takes the numbers of GPUs, such as 0,1, and not {listed!r}.")
    numbers = list(map(int, listed.split(",")))
    if len(set(numbers)) < len(numbers):
        raise UserError("--devices names a GPU twice.")
    granted = [name for name in os.environ.get(VISIBLE, "").split(",") if name]
    if max(numbers) >= (count := survey().usable or len(granted)) > 0:
        raise UserError(f"--devices names GPU {max(numbers)}, and the last here is {count - 1}.")
    return [granted[number] if granted else str(number) for number in numbers]


def check_gpus(allow_cpu: bool) -> bool:
    """Whether `--devices` gives stages a GPU. A host without any may rehearse the command."""
    found = survey()
    if found.usable:
        return True
    if found.has_card and not allow_cpu:
        raise UserError(
            f"This host has a GPU, and torch cannot use it. {found.cause} To train on the CPU, "
            "use --jobs, or set allow_cpu to true."
        )
    say(f"Warning: torch finds no GPU here, so every stage trains on the CPU. {found.cause}")
    return False


@cache
def survey() -> GpuSurvey:
    # In a process of its own, so that the coordinator holds neither torch nor a GPU for weeks.
    done = subprocess.run([sys.executable, "-P", "-c", SURVEY], capture_output=True, text=True)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise UserError(f"torch failed to look for GPUs, with status {done.returncode}. {last}")
    return GpuSurvey(*json.loads(done.stdout.splitlines()[-1]))
