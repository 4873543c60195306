"""Processes that can be killed, forked from this one so that they need not import torch."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path

import pytest

from promptrig.runs import processes

NEEDS_FORK = pytest.mark.skipif(
    sys.platform != "linux" or Path("/dev/nvidiactl").exists(),
    reason="forking is unsafe on macOS and with CUDA",
)
LOG = Path("forked.log")


def start(function):
    """Call it in a process and a group of its own. What it returns is the status."""

    def main():
        os.setpgid(0, 0)
        processes.START_METHOD = "fork"
        sys.stdout = sys.stderr = LOG.open("w", buffering=1)
        sys.exit(function())

    process = multiprocessing.get_context("fork").Process(target=main)
    process.start()
    return process


def status_of(process):
    process.join(240)
    if process.exitcode is None:
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail("it hangs")
    return process.exitcode


def finish(function):
    return status_of(start(function))
