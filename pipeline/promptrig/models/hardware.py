"""The device, the fastest precision on it, and running out of its memory."""

import ctypes
import gc
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from promptrig.console import say
from promptrig.environment import WITHOUT_GPU
from promptrig.errors import UserError
from promptrig.specs import Precision

WHICH_TORCH = "docs/clusters.md says which torch to install."


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool
    tf32: bool = False

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "tf32" if self.tf32 else "fp32"


def choose_hardware(precision: Precision = "auto") -> Hardware:
    cuda = torch.cuda.is_available()
    if cuda:
        _check_kernels()
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        _check_fallback()
        # Emulated bf16 is several times slower than fp32, so being able to run it is not enough.
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    # The cards that have TF32 are those that have bf16.
    if precision == "tf32" and not (cuda and native):
        raise UserError("The precision tf32 needs an Ampere or later GPU. Choose auto or fp32.")
    bf16 = precision == "bf16" or (precision == "auto" and native)
    return Hardware(torch.device("cuda" if cuda else "cpu"), bf16, precision == "tf32")


def has_card() -> bool:
    """Whether NVIDIA's driver shows a GPU that the user has not hidden, whatever torch finds."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(Path("/dev").glob("nvidia[0-9]*"))


def why_no_gpu() -> str | None:
    """None if torch finds one."""
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():
            return None
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} is a build for CPUs alone. {WHICH_TORCH}"
    build = f"torch {torch.__version__} is built for " + (
        f"CUDA {torch.version.cuda}" if torch.version.cuda else f"ROCm {torch.version.hip}"
    )
    said = "no device is available"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        said = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
    if re.search("too old|insufficient", said):
        return f"{build}, which needs a later driver: {said}. {WHICH_TORCH}"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    shown = "" if visible is None else f" CUDA_VISIBLE_DEVICES is {visible!r}."
    return f"{build}, and reports: {said}.{shown}"


def _check_fallback() -> None:
    reaction = os.environ.get(WITHOUT_GPU)
    if reaction == "refuse":
        raise UserError(
            f"This stage was given a GPU, and torch finds none. {why_no_gpu()} To train on the "
            "CPU, set allow_cpu to true."
        )
    if reaction or has_card():
        _warn_once(f"Warning: torch finds no GPU, so this runs on the CPU. {why_no_gpu()}")


_warn_once = cache(say)


def _check_kernels() -> None:
    """torch only warns of such a GPU, and then fails in the first operation on it."""
    built = torch.cuda.get_arch_list()
    if torch.version.hip or not built:
        return
    capability = torch.cuda.get_device_capability()
    if not any(_runs_on(architecture, capability) for architecture in built):
        raise UserError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}, "
            f"which is sm_{capability[0]}{capability[1]}. It is built for {', '.join(built)}. "
            f"{WHICH_TORCH}"
        )


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Machine code runs within its major version, and PTX on any later GPU too."""
    if not (found := re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", architecture)):
        return True  # A name that is new to us is no reason to refuse.
    code = (int(found[2]), int(found[3]))
    if found[4] == "a":
        return code == capability
    is_portable = found[1] == "compute" and not found[4]
    return code <= capability and (is_portable or code[0] == capability[0])


def tune_process(hardware: Hardware) -> None:
    """These hold for the whole process, so they are for a run, and not for a library call."""
    if hardware.device.type == "cuda":
        torch.set_float32_matmul_precision("high" if hardware.tf32 else "highest")
        # cuDNN builds a graph for each new shape, and nearly every batch has one.
        torch.backends.cuda.enable_cudnn_sdp(False)
    else:
        tune_allocation()


def set_weight_types(model: nn.Module, bf16: bool, matrices_only: bool) -> None:
    """With `bf16`, hold frozen weights in it, which spares autocast a cast of each at every step.

    Trained weights are always in fp32. With `matrices_only`, so are norms and embeddings.
    """
    if not bf16:
        return
    linear = (module for module in model.modules() if isinstance(module, nn.Linear))
    matrices = {weight for module in linear for weight in module.parameters()}
    types = {
        weight: torch.float32
        if weight.requires_grad or (matrices_only and weight not in matrices)
        else torch.bfloat16
        for weight in model.parameters()
    }
    # Any one weight that stays would keep the whole file mapped in memory, beside the new ones.
    changed = sum(weight.numel() for weight, dtype in types.items() if weight.dtype != dtype)
    copy = changed > sum(weight.numel() for weight in types) / 2
    for weight, dtype in types.items():
        weight.data = weight.data.to(dtype, copy=copy)
    for buffer in model.buffers() if copy else ():
        buffer.data = buffer.data.clone()


# Above this, a model in fp32 would not fit on many machines that can train it in bf16.
MAX_FP32_PARAMETERS = 3e9
# To be tested in fp32, a model is on the device in both types for a moment.
BYTES_IN_BOTH_TYPES, USABLE_SHARE = 6, 0.8


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def fits_in_fp32(parameters: int, device: torch.device) -> bool:
    memory = total_memory(device)
    return bool(parameters <= min(MAX_FP32_PARAMETERS, USABLE_SHARE * memory / BYTES_IN_BOTH_TYPES))


# See mallopt(3).
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
# Larger blocks still go back at once. Kept, they would be cut up by small ones and never reused.
LARGEST_KEPT = 32 * 2**20


def tune_allocation() -> None:
    # oneDNN keeps a kernel, of about half a megabyte, for each of the last 1,024 shapes.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    # glibc would return a step's tensors to the system, and fault them in again a step later.
    with suppress(OSError, AttributeError):
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)
        library.mallopt(M_TRIM_THRESHOLD, -1)


ADVICE = {
    "loading the model": "Choose a smaller backbone, or a device with more memory.",
    "training": (
        "Turn gradient_checkpointing on, or set micro_batch_size to 1: the run then resumes from "
        "its last checkpoint. A lower max_source_length starts it again."
    ),
    "generating": "Lower num_beams, with which the run resumes, or else max_new_tokens.",
}
# torch's allocators, C++'s, and CUDA's libraries. Only the GPU's allocator has a class of its own.
SIGNS = ("out of memory", "can't allocate memory", "bad_alloc", "alloc_failed", "not enough memory")


@contextmanager
def memory_for(activity: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if _is_out_of_memory(error):
            raise UserError(f"Memory ran out while {activity}. {ADVICE[activity]}") from error
        raise


Result = TypeVar("Result")


class BatchLimit:
    """The most examples that go through a model at once. It halves whenever memory runs out."""

    def __init__(self, most: int, adapts: bool = True) -> None:
        self.most, self._adapts = most, adapts

    def run(self, work: Callable[[int], Result], examples: int) -> Result:
        """`work` gets the limit for its `examples`, and must be safe to repeat."""
        while True:
            size = min(self.most, examples)
            try:
                return work(size)
            except (MemoryError, RuntimeError) as error:
                if size <= 1 or not self._adapts or not _is_out_of_memory(error):
                    raise
            # Only here, since the error holds on to the tensors of the attempt.
            gc.collect()
            self.most = size // 2
            say(f"Memory ran out, so this goes on with {self.most} examples at a time.")


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError):
        return True
    text = str(error).lower()
    return type(error).__name__ == "OutOfMemoryError" or any(sign in text for sign in SIGNS)
