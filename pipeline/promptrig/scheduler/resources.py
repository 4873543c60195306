"""Where stages run, and how many run at once. A slot is a share of the cores, a GPU or a job."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import psutil

from promptrig.console import say
from promptrig.environment import WITHOUT_GPU
from promptrig.errors import UserError
from promptrig.specs import GENERATION_SHARE
from promptrig.tracking.store import ON_ANOTHER_HOST

THREADS = "OMP_NUM_THREADS"
VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
# While GPUs or a cluster train, this host runs this many data or table stages at once.
MAX_LIGHT_STAGES = 2
PROBE_SCRIPT = """
import json, torch
from promptrig.models.hardware import has_card, why_no_gpu
cause = why_no_gpu()
count = 0 if cause else torch.cuda.device_count()
memory = [torch.cuda.get_device_properties(n).total_memory // 2**20 for n in range(count)]
print(json.dumps([count, cause, has_card(), min(memory, default=0)]))
"""
# Beyond a run's tensors, a GPU holds the allocator's spare blocks and the process's CUDA context.
ALLOCATOR_FACTOR, CONTEXT_MB = 1.25, 1024
# Each stage loads its model through the host's memory.
HOST_BYTES_PER_STAGE = 8 * 2**30
ALL_DEVICES = "all"


class Allocation(NamedTuple):
    """The slots that one attempt holds, and the environment variables that go with them."""

    slots: list[str]
    variables: dict[str, str]
    on_slurm: bool
    # Of each slot.
    share: float = 1.0


@dataclass(frozen=True)
class SlotGroup:
    """Slots of one `kind`: cpu, gpu or slurm. A GPU slot is named as in CUDA_VISIBLE_DEVICES."""

    kind: str
    slots: Sequence[str]
    variables: Mapping[str, str]
    # The most stages that share a GPU, and the memory of the smallest.
    per_slot: int = 1
    memory_mb: int = 0

    def allocate(
        self, devices: int, taken: Mapping[str, float], peak_mb: int | None = None
    ) -> Allocation | None:
        """The emptiest slots for a stage that needs `devices`, or None while they lack room.

        `taken` has the share in use of each slot. Without a measured peak, a stage shares none.
        """
        if self.kind == "gpu" and devices > len(self.slots):
            raise UserError(f"devices_per_run is {devices}, and --devices names {len(self.slots)}.")
        count = 1 if self.kind == "slurm" else min(max(devices, 1), len(self.slots))
        share = self._share(peak_mb) if peak_mb is not None and count == 1 else 1.0
        used = {slot: taken.get(f"{self.kind} {slot}", 0) for slot in self.slots}
        free = sorted(self.slots, key=used.__getitem__)[:count]
        if round(used[free[-1]] + share, 6) > 1:
            return None
        visible = {VISIBLE_DEVICES: ",".join(free)} if self.kind == "gpu" else {}
        slots = [f"{self.kind} {slot}" for slot in free]
        return Allocation(slots, {**self.variables, **visible}, self.kind == "slurm", share)

    @property
    def most_stages(self) -> int:
        return len(self.slots) * int(round(1 / self._share(peak_mb=0), 6))

    def _share(self, peak_mb: int) -> float:
        if not self.memory_mb:
            return 1.0
        needed = (ALLOCATOR_FACTOR * peak_mb + CONTEXT_MB) / self.memory_mb + GENERATION_SHARE
        return min(max(needed, 1 / self.per_slot), 1.0)


class Resources(NamedTuple):
    """The slots for training, and for light stages, which prepare data or build tables."""

    training: SlotGroup
    light: SlotGroup


class GpuProbe(NamedTuple):
    usable: int
    # Why torch cannot use any GPU.
    cause: str | None = None
    has_card: bool = True
    # Of the smallest.
    memory_mb: int = 0


def on_cores(jobs: int, threads: int | None) -> Resources:
    group = SlotGroup("cpu", _numbered(jobs), _threads(threads, cores() // jobs))
    return Resources(group, group)


def on_gpus(gpus: Sequence[str], threads: int | None, per_gpu: int | None = None) -> Resources:
    """By default, a GPU gets no more stages than it has cores and host memory for."""
    share = _threads(threads, cores() // len(gpus))
    stages = min(cores(), psutil.virtual_memory().total // HOST_BYTES_PER_STAGE)
    per_gpu = per_gpu or max(stages // len(gpus), 1)
    training = SlotGroup("gpu", gpus, share, per_gpu, probe_gpus().memory_mb)
    return Resources(training, _light_slots(share))


def on_slurm(max_jobs: int, threads: int | None) -> Resources:
    # A warm process would end with the job that started it.
    variables = {ON_ANOTHER_HOST: "1", "PROMPTRIG_WARM_START": "0"}
    variables |= {THREADS: str(threads)} if threads else {}
    return Resources(
        SlotGroup("slurm", _numbered(max_jobs), variables), _light_slots(_threads(None, 1))
    )


def expecting_gpus(resources: Resources, allow_cpu: bool) -> Resources:
    """Make a training stage that finds no GPU fail or, with `allow_cpu`, warn."""
    variables = {**resources.training.variables, WITHOUT_GPU: "warn" if allow_cpu else "refuse"}
    return resources._replace(training=replace(resources.training, variables=variables))


def parse_devices(listed: str) -> list[str]:
    """The GPUs that `--devices` names. Like torch, it numbers those that this process sees."""
    if listed == ALL_DEVICES:
        if not (found := probe_gpus()).usable:
            raise UserError(
                f"torch finds no GPU here. {found.cause} On a cluster's login node, use --slurm."
            )
        listed = ",".join(_numbered(found.usable))
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*", listed):
        raise UserError(f"--devices takes all, or GPUs' numbers such as 0,1, and not {listed!r}.")
    numbers = list(map(int, listed.split(",")))
    if len(set(numbers)) < len(numbers):
        raise UserError("--devices names a GPU twice.")
    granted = [name for name in os.environ.get(VISIBLE_DEVICES, "").split(",") if name]
    if max(numbers) >= (count := probe_gpus().usable or len(granted)) > 0:
        raise UserError(f"--devices names GPU {max(numbers)}, and the last here is {count - 1}.")
    return [granted[number] if granted else str(number) for number in numbers]


def check_gpus(allow_cpu: bool) -> bool:
    """Whether stages will get a GPU. A host without any can try `--devices` on its CPU."""
    found = probe_gpus()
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
def probe_gpus() -> GpuProbe:
    # A subprocess does this, so that the coordinator holds neither torch nor a GPU for weeks.
    done = subprocess.run(
        [sys.executable, "-P", "-c", PROBE_SCRIPT], capture_output=True, text=True
    )
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise UserError(f"torch failed to look for GPUs, with status {done.returncode}. {last}")
    return GpuProbe(*json.loads(done.stdout.splitlines()[-1]))


def cores() -> int:
    """The number of usable cores, without hyper-threads, which slow matrix products down."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (allowed, psutil.cpu_count(logical=False))), default=1)


def _light_slots(threads: Mapping[str, str]) -> SlotGroup:
    return SlotGroup("cpu", _numbered(MAX_LIGHT_STAGES), {**threads, VISIBLE_DEVICES: ""})


def _numbered(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def _threads(asked: int | None, share: int) -> dict[str, str]:
    """`--threads` comes first, then the user's own variable, then the stage's share of cores."""
    if asked is None and os.environ.get(THREADS):
        return {}
    return {THREADS: str(asked or max(share, 1))}
