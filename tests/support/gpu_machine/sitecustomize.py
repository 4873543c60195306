"""With this folder and tests/ on PYTHONPATH, promptrig's processes find two simulated GPUs."""

import os
import sys
from contextlib import ExitStack

STACK = ExitStack()


class OnFirstUse:
    """Only a process that looks for a GPU pays for importing torch."""

    def find_spec(self, name, *_):
        if name == "promptrig.models.hardware":
            from support.pretend_gpu import pretend_gpu

            visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
            STACK.enter_context(pretend_gpu(len(visible.split(",")), gigabytes=80))


if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
    sys.meta_path.insert(0, OnFirstUse())
