"""What each CPU kernel of `promptrig.models.kernels` saves in a training step.

python benchmarks/cpu_kernels.py
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import nn
from torch.nn import functional

from promptrig.methods import known_methods
from promptrig.models.hardware import choose_hardware, tune_process
from promptrig.runs.model import build_model
from promptrig.specs import RunSpec
from promptrig.training.step import TrainStep

REPEATS, BATCH = 4, 8
BART, T5 = "facebook/bart-base", "google/flan-t5-small"
# The backbone, the prompt's position, and the tokens of a source and of a target.
CASES = {"BART": (BART, "decoder", 64, 24), "T5": (T5, "encoder", 96, 24)}


def plain_cross_entropy(logits: Any, bias: Any, labels: Any) -> Any:
    whole = logits.float() if bias is None else logits.float() + bias
    return functional.cross_entropy(whole, labels, reduction="sum")


def plain_rms_norm(hidden: Any, weight: Any, epsilon: float) -> Any:
    return functional.rms_norm(hidden, weight.shape, weight.to(hidden.dtype), epsilon)


def plain_dropout(values: Any, rate: float, training: bool) -> Any:
    return functional.dropout(values, rate, training)


# What takes each kernel's place, by the name that the code calls.
PLAIN: dict[str, dict[str, Callable[..., Any]]] = {
    "oneDNN linear layers": {"kernels.CpuLinear.forward": nn.Linear.forward},
    "Dropout": {f"packed.{name}.dropout": plain_dropout for name in ("layers", "bart", "t5")},
    "RMS norm": {"packed.t5.rms_norm": plain_rms_norm},
    "Cross-entropy": {"base.summed_cross_entropy": plain_cross_entropy},
}


def measure(backbone: str, position: str, *lengths: int) -> dict[str, float]:
    """The best CPU time of a step, with every kernel and without each, taken in turns."""
    names = {"paper": "own", "profile": "benchmark", "task": "random", "method": "prompt_vocab"}
    settings = {"backbone": backbone, "prompt_length": 20, "prompt_position": position}
    spec = RunSpec.model_validate(names | known_methods()["prompt_vocab"] | settings)
    tune_process(hardware := choose_hardware())
    step = TrainStep(build_model(spec).model.put_on(hardware), spec, 100)
    rng = np.random.default_rng(0)
    sources, targets = (list(rng.integers(9, 30000, (BATCH, n), np.int32)) for n in lengths)
    seconds: dict[str, float] = {}
    for _ in range(REPEATS):
        for name, replacements in {"All": {}, **PLAIN}.items():
            with ExitStack() as stack:
                for target, plain in replacements.items():
                    stack.enter_context(patch(f"promptrig.models.{target}", plain))
                started = time.process_time()
                step((sources, targets))
                seconds[name] = min(seconds.get(name, np.inf), time.process_time() - started)
    return seconds


if __name__ == "__main__":
    for title, case in CASES.items():
        found = measure(*case)
        print(f"{title}: {(usual := found.pop('All')):.2f} s a step, with dropout")
        for kernel, without in found.items():
            print(f"  without {kernel}: {without / usual - 1:+.0%}", flush=True)
