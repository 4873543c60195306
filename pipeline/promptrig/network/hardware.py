"""The device, and the precision that is fastest on it."""

from dataclasses import dataclass

import torch
from torch import nn

from promptrig.config.run_specs import Precision


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"


def choose_hardware(precision: Precision = "auto") -> Hardware:
    cuda = torch.cuda.is_available()
    if cuda:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Emulated bf16 is several times slower than fp32, so being able to run it is not enough.
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    bf16 = precision == "bf16" or (precision == "auto" and native)
    return Hardware(torch.device("cuda" if cuda else "cpu"), bf16)


def hold_frozen_in_bf16(model: nn.Module) -> None:
    """Spare autocast a cast of each frozen matrix at every step. Norms stay in fp32."""
    for module in model.modules():
        if isinstance(module, nn.Linear):
            for parameter in module.parameters():
                if not parameter.requires_grad:
                    parameter.data = parameter.data.bfloat16()
