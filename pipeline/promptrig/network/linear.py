"""Linear layers on a CPU, through oneDNN.

torch's own route lays a bf16 matrix out anew for every product, and takes MKL for fp32, which is
up to a third slower on AMD's processors.
"""

from typing import Any

import torch
from torch import Tensor, nn

# Below this many weights, making a kernel for each new shape costs more than it saves.
SMALLEST = 2**16


class CpuLinear(nn.Linear):
    _laid_out: Tensor | None = None
    _laid_out_from: tuple[int, int] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else inputs.dtype
        usable = inputs.is_cpu and inputs.ndim == 2 and weight.dtype == dtype
        if not usable or torch.compiler.is_compiling():
            return super().forward(inputs)
        return _Product.apply(inputs.to(dtype), weight, self.bias, self._ready(weight))

    def _ready(self, weight: Tensor) -> Tensor:
        """Frozen bf16 weights have room for a second copy, in the kernel's own layout."""
        if weight.requires_grad or weight.dtype != torch.bfloat16:
            return weight.detach()
        if self._laid_out is None or self._laid_out_from != (weight.data_ptr(), weight._version):
            self._laid_out = torch.ops.mkldnn._reorder_linear_weight(weight, None)
            self._laid_out_from = (weight.data_ptr(), weight._version)
        return self._laid_out


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, ready: Tensor
    ) -> Tensor:
        context.save_for_backward(inputs if weight.requires_grad else None, weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, ready, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        of_inputs, of_weight, of_bias, _ = context.needs_input_grad
        return (
            gradient @ weight if of_inputs else None,
            gradient.T @ inputs if of_weight else None,
            gradient.sum(0) if of_bias else None,
            None,
        )


def has_onednn(bf16: bool) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    usable = x86 and torch.backends.mkldnn.is_available()
    return bool(usable and (not bf16 or torch.ops.mkldnn._is_mkldnn_bf16_supported()))


def use_onednn(model: nn.Module) -> None:
    """The layers stay the same objects, with their names, weights and hooks."""
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.numel() >= SMALLEST:
            module.__class__ = CpuLinear
