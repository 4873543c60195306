"""From `--devices` to the names by which a stage finds its GPUs."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from typing import NamedTuple

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.scheduling.lanes import VISIBLE

SURVEY = """
import json, torch
from promptrig.network.hardware import has_card, why_no_gpu
cause = why_no_gpu()
print(json.dumps([0 if cause else torch.cuda.device_count(), cause, has_card()]))
"""


class Survey(NamedTuple):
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
def survey() -> Survey:
    # In a process of its own, so that the coordinator holds neither torch nor a GPU for weeks.
    done = subprocess.run([sys.executable, "-P", "-c", SURVEY], capture_output=True, text=True)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise UserError(f"torch failed to look for GPUs, with status {done.returncode}. {last}")
    return Survey(*json.loads(done.stdout.splitlines()[-1]))
