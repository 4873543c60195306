"""T5's norm. On a CPU, torch's is a chain of operations that each keep a copy of the input."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def rms_norm(hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    weight = weight.to(hidden.dtype)
    if hidden.is_cpu and hidden.dtype == torch.float32 and not torch.compiler.is_compiling():
        return _Norm.apply(hidden, weight, epsilon)
    return functional.rms_norm(hidden, weight.shape, weight, epsilon)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        lengths = torch.linalg.vector_norm(hidden, dim=1, keepdim=True)
        scale = (lengths.square() / hidden.shape[1] + epsilon).rsqrt()
        context.save_for_backward(hidden, weight, scale)
        return (hidden * scale).mul_(weight)

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        hidden, weight, scale = context.saved_tensors
        products = gradient * hidden
        of_weight = scale[:, 0] @ products if context.needs_input_grad[1] else None
        along = (products @ weight)[:, None] * scale.square() / hidden.shape[1]
        of_hidden = torch.mul(gradient, weight, out=products).addcmul_(hidden, along, value=-1)
        return of_hidden.mul_(scale), of_weight, None
