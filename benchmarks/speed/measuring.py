"""One side's run of one case, in a process of its own."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from benchmarks.speed import backbones
from benchmarks.speed.cases import Case
from benchmarks.speed.data import Pairs
from benchmarks.speed.ours import Ours
from benchmarks.speed.peer import Peer
from promptrig.models.hardware import choose_hardware
from promptrig.models.kernels import has_onednn, use_onednn
from promptrig.runs.provenance import peak_memory_mb

Result = TypeVar("Result")


@dataclass(frozen=True)
class Trial:
    case: Case
    train: Pairs
    validation: Pairs
    random_weights: bool
    # None is promptrig. Otherwise, transformers' attention that the peer uses.
    peer_attention: str | None


@dataclass(frozen=True)
class Measurement:
    seconds: float
    memory_mb: int
    cache_mb: float
    operations: int
    loss: float | None
    outputs: list[list[int]] | None


def in_own_process(function: Callable[..., Result], *arguments: Any) -> Result:
    # A fork spares the imports, but CUDA does not survive one.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
    context.set_forkserver_preload([__name__, "transformers.models.bart.modeling_bart"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()


def measure(trial: Trial) -> Measurement:
    """The time runs from a loaded model on the CPU to the last step or token."""
    spec = trial.case.spec
    hardware = choose_hardware(spec.precision)
    backbone = _backbone(trial)
    side: Ours | Peer
    if trial.peer_attention:
        side = Peer(backbone, spec, hardware, trial.peer_attention)
    else:
        side = Ours(backbone, spec, hardware)
        side.count_operations()
    if hardware.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    started, outputs = _now(), None
    if trial.case.generates:
        outputs = side.generate(trial.train)
    else:
        side.train(trial.train)
    seconds, memory, operations = _now() - started, peak_memory_mb(hardware.device), side.operations
    loss = None if trial.case.generates else side.validation_loss(trial.validation)
    return Measurement(seconds, memory, side.cache_bytes() / 2**20, operations, loss, outputs)


def untrained_loss(trial: Trial) -> float:
    spec = trial.case.spec
    hardware = choose_hardware(spec.precision)
    ours = Ours(_backbone(trial), spec, hardware)
    ours.model.put_on(hardware)
    return ours.validation_loss(trial.validation)


def _backbone(trial: Trial) -> Any:
    make = backbones.of_the_papers_shape if trial.random_weights else backbones.pretrained
    return make(trial.case.spec)


@torch.no_grad()
def peak_operations_a_second(precision: Any) -> float:
    """The best of several large products, by torch's own route and by ours."""
    hardware = choose_hardware(precision)
    size = 8192 if hardware.device.type == "cuda" else 1024
    dtype = torch.bfloat16 if hardware.bf16 else torch.float32
    layer = torch.nn.Linear(size, size, False, hardware.device, dtype).requires_grad_(False)
    inputs, times = torch.randn_like(layer.weight), []
    for attempt in range(60):
        if attempt == 30 and inputs.is_cpu and has_onednn(hardware.bf16):
            use_onednn(layer)
        started = _now()
        layer(inputs)
        times.append(_now() - started)
    return 2 * size**3 / min(times)


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()
