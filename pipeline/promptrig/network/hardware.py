"""The device, and the precision that is fastest on it."""

import os
import re
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import nn

from promptrig.config.catalogue import WITHOUT_GPU
from promptrig.config.run_specs import Precision
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.network.allocation import tune_allocation

WHICH_TORCH = "docs/devices.md says which torch to install."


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


def hold_frozen_in_bf16(model: nn.Module) -> None:
    """Spare autocast a cast of each frozen matrix at every step. Norms stay in fp32."""
    matrices = {
        parameter
        for module in model.modules()
        if isinstance(module, nn.Linear)
        for parameter in module.parameters()
        if not parameter.requires_grad
    }
    for tensor in (*model.parameters(), *model.buffers()):
        # All are copied, since any one of them would keep the whole fp32 file mapped in memory.
        tensor.data = tensor.data.bfloat16() if tensor in matrices else tensor.data.clone()
