"""The device, and the precision that is fastest on it."""

from dataclasses import dataclass

import torch
from torch import nn

from promptrig.config.run_specs import Precision
from promptrig.errors import UserError
from promptrig.network.allocation import tune_allocation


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
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Emulated bf16 is several times slower than fp32, so being able to run it is not enough.
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    # The cards that have TF32 are those that have bf16.
    if precision == "tf32" and not (cuda and native):
        raise UserError("The precision tf32 needs an Ampere or later GPU. Choose auto or fp32.")
    bf16 = precision == "bf16" or (precision == "auto" and native)
    return Hardware(torch.device("cuda" if cuda else "cpu"), bf16, precision == "tf32")


def tune_process(hardware: Hardware) -> None:
    """These hold for the whole process, so they are for a run, and not for a library call."""
    if hardware.device.type == "cuda":
        torch.set_float32_matmul_precision("high" if hardware.tf32 else "highest")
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
