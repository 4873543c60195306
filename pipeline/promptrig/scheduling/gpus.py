"""From `--devices` to the names by which a stage finds its GPUs."""

import os
import re
import subprocess
import sys

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.scheduling.lanes import VISIBLE


def named_gpus(listed: str) -> list[str]:
    """The numbers count the GPUs that this process sees, as torch does."""
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*", listed):
        raise UserError(f"--devices takes the numbers of GPUs, such as 0,1, and not {listed!r}.")
    numbers = list(map(int, listed.split(",")))
    if len(set(numbers)) < len(numbers):
        raise UserError("--devices names a GPU twice.")
    granted = [name for name in os.environ.get(VISIBLE, "").split(",") if name]
    found = _count()
    if max(numbers) >= (count := found or len(granted)) > 0:
        raise UserError(f"--devices names GPU {max(numbers)}, and the last here is {count - 1}.")
    if not found:
        say("Warning: torch finds no GPU here, so every stage trains on the CPU.")
    return [granted[number] if granted else str(number) for number in numbers]


def _count() -> int:
    # In a process of its own, so that the coordinator holds neither torch nor a GPU for weeks.
    ask = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    return int(subprocess.run(ask, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
