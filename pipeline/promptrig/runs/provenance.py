"""The hardware, the library versions and the peak memory that a run records."""

import ctypes
import platform
import re
import resource
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

import promptrig

LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "rouge-score", "numpy")
# See proc(5).
PROCESS, RESET_PEAK = Path("/proc/self"), "5"


def machine(device: torch.device) -> dict[str, Any]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else _processor(),
        "threads": torch.get_num_threads(),
        "versions": {
            "promptrig": promptrig.__version__,
            "python": platform.python_version(),
            **{name: _version(name) for name in LIBRARIES},
        },
    }


def reset_peak_memory(device: torch.device) -> None:
    """Forget the peak of the process's earlier runs. On a CPU, this works only on Linux."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    # glibc keeps freed memory resident until it is asked to give it back.
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        (PROCESS / "clear_refs").write_text(RESET_PEAK)


def peak_memory_mb(device: torch.device) -> int:
    """The peak of allocated memory on a GPU, and of resident memory on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) // 2**20
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", (PROCESS / "status").read_text()):
            return int(found[1]) // 2**10
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // (2**20 if sys.platform == "darwin" else 2**10)


def _version(library: str) -> str | None:
    """None if it is not installed, as on a GPU node that has only what training needs."""
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def _processor() -> str:
    name, listing = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    if listing.exists():
        models = [line for line in listing.read_text().splitlines() if "model name" in line]
        name = models[0].partition(":")[2].strip() if models else name
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"
