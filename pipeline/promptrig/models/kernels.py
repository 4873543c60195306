"""Faster forms of a few operations on a CPU. On a GPU, each calls torch's own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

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


# Each element takes 16 random bits, so a rate is met to within 1e-5.
LEVELS = 2**16


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    if not training or not rate:
        return values
    threshold = round(rate * LEVELS)
    if not values.is_cpu or threshold == LEVELS or torch.compiler.is_compiling():
        return functional.dropout(values, rate)
    # Seeded by torch's generator, which resuming and gradient checkpointing restore.
    bits = np.random.SFC64(int(torch.randint(2**63 - 1, ())))
    count = values.numel()
    kept = bits.random_raw(-(-count // 4)).view(np.uint16)[:count] >= threshold
    mask = torch.from_numpy(kept.view(np.uint8)).view(values.shape)
    return (values * mask).mul_(LEVELS / (LEVELS - threshold))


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


# About what a core's own cache holds in fp32.
LOGITS_AT_ONCE = 2**18


def summed_cross_entropy(logits: Tensor, bias: Tensor | None, labels: Tensor) -> Tensor:
    """Of `logits + bias`, in fp32. It may overwrite `logits` [N, V]."""
    if logits.is_cpu:
        return _InPlace.apply(logits, bias, labels)
    whole = logits.float() if bias is None else logits.float() + bias
    return functional.cross_entropy(whole, labels, reduction="sum")


class _InPlace(torch.autograd.Function):
    """Each few rows of logits are replaced by their gradient while they are in the cache."""

    @staticmethod
    def forward(context: Any, logits: Tensor, bias: Tensor | None, labels: Tensor) -> Tensor:
        rows, losses = max(1, LOGITS_AT_ONCE // logits.shape[1]), []
        gradient = logits.detach()
        for part, wanted in zip(gradient.split(rows), labels[:, None].split(rows), strict=True):
            scores = (part.float() if bias is None else part.float() + bias).log_softmax(1)
            losses.append(-scores.gather(1, wanted))
            if context.needs_input_grad[0]:
                part.copy_(scores.exp_().scatter_(1, wanted, torch.expm1(-losses[-1])))
        context.save_for_backward(gradient)
        return torch.cat(losses).sum()

    @staticmethod
    def backward(context: Any, of_sum: Tensor) -> tuple[Tensor, None, None]:
        return context.saved_tensors[0] * of_sum, None, None
