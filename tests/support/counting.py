"""What some work asks of a GPU, real or simulated: its operations, and the host's waits for it."""

import warnings
from collections import Counter
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# Like views, these launch no kernel.
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "promote_types"}


class Counts(NamedTuple):
    by_name: Counter
    waits: int

    @property
    def operations(self):
        return self.by_name.total()


class _Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.by_name = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if function.namespace == "aten" and not function.is_view and name not in FREE:
            self.by_name[name] += 1
        with torch._C.DisableTorchFunction():  # The simulated device has seen this call already.
            return function(*args, **kwargs or {})


def counted(work):
    with warnings.catch_warnings(record=True, action="always") as said:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with _Counting() as counting:
                work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return Counts(counting.by_name, sum("called a synchronizing" in str(w.message) for w in said))
