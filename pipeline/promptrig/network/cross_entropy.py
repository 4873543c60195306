"""Cross-entropy over a large vocabulary, with one copy of the logits where torch's holds four."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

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
