"""A simulated GPU, on which the tests marked `gpu` run when there is no card.

Tensors stay on the CPU with real values, but say that they are on "cuda". As on a card, mixing
them with the host's tensors raises, and so does a read by the host under `set_sync_debug_mode`.
It shows nothing of CUDA's kernels, rounding, memory or speed.
"""

import warnings
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from accelerate.state import AcceleratorState, PartialState
from torch import Tensor
from torch.nn.utils import clip_grad
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint
from torch.utils._pytree import tree_map_only

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
ANSWERS = {"device": CUDA, "is_cpu": False, "is_cuda": True}
WAITS = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
WAITS |= {"masked_select", "unique", "equal", "new_tensor"}
INDEXING = {"__getitem__", "__setitem__"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}
NEED_A_CARD = {
    "test_tf32_is_used_only_when_asked_for": "rounding",
    "test_t5_xl_trains_at_the_papers_lengths_on_one_card": "memory",
    "test_a_gpu_needs_no_plain_attention": "attention kernels",
    "test_compiled_blocks": "compiler",
}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors(tree):
    """Every operation passes through this, and torch's own `tree_leaves` is far slower."""
    if isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, (tuple, list)):
        return [tensor for branch in tree for tensor in tensors(branch)]
    return []


def placed(tree):
    for tensor in tensors(tree):
        tensor.untyped_storage().on_gpu = True
    return tree


def _index_waits(index):
    """A list or a host's tensor is copied first, and a mask's result has a size to be read."""
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, list) for part in parts) or any(
        part.dtype == torch.bool or (part.ndim and not on_gpu(part)) for part in tensors(parts)
    )


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._on_wait = "default"

    def set_sync_debug_mode(self, mode):
        self._on_wait = mode

    def _wait(self, name):
        message = f"{name}: called a synchronizing CUDA operation"
        if self._on_wait == "error":
            raise RuntimeError(message)
        if self._on_wait == "warn":
            warnings.warn(message, stacklevel=3)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        given = tensors((*args, *kwargs.values()))
        there = [on_gpu(tensor) for tensor in given]
        if name == "__get__" and there[0] and function.__self__.__name__ in ANSWERS:
            return ANSWERS[function.__self__.__name__]
        if name == "pin_memory":
            return args[0].clone()
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            copy = kwargs.pop("copy", False)
            parsed = (
                torch._C._nn._parse_to(*args[1:], **kwargs)
                if name == "to"
                else (torch.device(name), None)
            )
            wanted = there[0] if parsed[0] is None else parsed[0].type == "cuda"
            if len(given) > 1:
                wanted = there[1]
            if wanted != there[0] and not kwargs.get("non_blocking"):
                self._wait(name)
            moved = args[0].to(parsed[1] or args[0].dtype, copy=copy or wanted != there[0])
            return placed(moved) if wanted else moved
        if kwargs.get("device") is not None:
            wanted = torch.device(kwargs["device"]).type == "cuda"
            if wanted and name in ("tensor", "as_tensor") and not any(there) and np.size(args[0]):
                self._wait(name)
            result = function(*args, **kwargs | {"device": CPU} if wanted else kwargs)
            return placed(result) if wanted else result
        if not any(there):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in WAITS or (name in INDEXING and _index_waits(args[1])):
            self._wait(name)
        host = not all(there) and any(each.ndim and not on_gpu(each) for each in given)
        # Gradients are made in C++, so nothing marks them.
        is_backward = torch._C._current_graph_task_id() >= 0
        if (
            host
            and not is_backward
            and name not in MAY_MIX
            and not (name == "__getitem__" and there[0])
        ):
            raise RuntimeError(f"{name}: Expected all tensors to be on the same device")
        if name == "copy_" and not all(there) and not kwargs.get("non_blocking"):
            self._wait(name)
        result = function(*args, **kwargs)
        return result if name in MAY_MIX else placed(result)


def grouped(lists, group=clip_grad._group_tensors_by_device_and_dtype):
    """torch groups gradients in C++, which sees where they really are."""
    groups = group(lists).items()
    return {(tensors(found)[0].device, dtype): found for (_, dtype), found in groups}


@contextmanager
def pretend_gpu(count=1, gigabytes=16):
    def as_cpu(function, place):
        def call(*args, **kwargs):
            args, kwargs = tree_map_only(str, lambda s: "cpu" if s == "cuda" else s, (args, kwargs))
            return function(*args, **kwargs)

        return patch.object(place, function.__name__, call)

    card = {
        "is_available": True, "is_bf16_supported": True, "device_count": count, "current_device": 0,
        "get_device_name": "pretend", "max_memory_allocated": 0, "reset_peak_memory_stats": None,
        "get_device_properties": SimpleNamespace(total_memory=gigabytes * 2**30, major=8, minor=0),
        "is_current_stream_capturing": False, "set_device": None,
        "get_arch_list": ["sm_80"], "get_device_capability": (8, 0),
    }  # fmt: skip
    with ExitStack() as stack:
        for name, answer in card.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, a=answer, **__: a))
        # Or else Accelerate, which the Trainer uses, finds no card and moves models to the CPU.
        stack.enter_context(patch.object(PartialState, "default_device", CUDA))
        stack.callback(AcceleratorState._reset_state, True)
        AcceleratorState._reset_state(True)
        stack.enter_context(patch.object(clip_grad, "_group_tensors_by_device_and_dtype", grouped))
        checks = checkpoint._allowed_determinism_checks_to_fns  # The default one compares devices.
        stack.enter_context(patch.dict(checks, default=lambda tensor: {"shape": tensor.shape}))
        stack.enter_context(as_cpu(torch.autocast.__init__, torch.autocast))
        stack.enter_context(as_cpu(torch.is_autocast_enabled, torch))
        stack.enter_context(as_cpu(torch.get_autocast_dtype, torch))
        # A run sets these for the whole process.
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        cuda = torch.backends.cuda
        stack.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
        gpu, engine = PretendGpu(), torch.autograd._engine_run_backward

        def backward(*args, **kwargs):
            with gpu:  # Stay in force while checkpointing runs layers again.
                return engine(*args, **kwargs)

        stack.enter_context(patch.object(torch.autograd, "_engine_run_backward", backward))
        stack.enter_context(
            patch.object(torch.cuda, "set_sync_debug_mode", gpu.set_sync_debug_mode)
        )
        with gpu:
            yield
