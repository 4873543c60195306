"""Dropout. torch draws a CPU's masks a number at a time, which can take a third of a step."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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
