"""Data-parallel training: start, supervise and end one process for each of a run's devices.

No worker exits by itself. It reports and waits to be killed, so that none is left waiting in a
collective operation for another.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable
from datetime import timedelta
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from promptrig import stopping
from promptrig.errors import KILLED_ADVICE, Stopped, UserError

# Forking is unsafe once CUDA or OpenMP has started.
START_METHOD = "spawn"
# The other ranks wait this long for rank 0, which may be encoding a data set or saving.
COLLECTIVE_TIMEOUT = timedelta(hours=6)
POLL_SECONDS = 0.1
# A worker may report a broken connection just before its peer's exit becomes visible.
EXIT_GRACE_SECONDS = 1.0
Send = Callable[[Any], None]


def run_on_devices(count: int, work: Callable[[Send], Any], receive: Send) -> Any:
    """Run `work` in `count` processes, and return the result of rank 0.

    `work` is given a function, through which rank 0 can send messages to `receive`.
    """
    check_devices(count)
    context: Any = multiprocessing.get_context(START_METHOD)
    threads = max(1, torch.get_num_threads() // count)
    # It silences DDP's advice to change an option that `TrainStep` needs.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    # Starting the tracker unblocks signals, so it comes before they are blocked.
    resource_tracker.ensure_running()
    processes: dict[Connection, Any] = {}
    with tempfile.TemporaryDirectory(prefix="promptrig-") as rendezvous, stopping.deferred():
        try:
            for rank in range(count):
                ours, theirs = context.Pipe(duplex=False)
                placement = (rank, count, threads, Path(rendezvous, "store"))
                process = context.Process(target=_worker, args=(work, theirs, *placement))
                _start_with_signals_blocked(process)
                processes[ours] = process
                theirs.close()
            return _supervise(processes, receive)
        finally:
            for process in processes.values():
                process.kill()
            for process in processes.values():
                process.join()


def check_devices(count: int) -> None:
    """Refuse more devices than there are GPUs. Without any GPU, the processes share the CPU."""
    if count > 1 and 0 < (gpus := torch.cuda.device_count()) < count:
        raise UserError(f"devices_per_run is {count}, and only {gpus} of the GPUs can be seen.")


def _start_with_signals_blocked(process: Any) -> None:
    """The worker inherits the blocked signals, so none can interrupt its imports."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stopping.SIGNALS)
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _supervise(processes: dict[Connection, Any], receive: Send) -> Any:
    main, forwarded = next(iter(processes.values())), False
    while True:
        if (number := stopping.requested()) and not forwarded:
            os.kill(main.pid, number)
            forwarded = True
        ready: list[Any] = wait(list(processes), POLL_SECONDS)
        for connection in ready:
            try:
                kind, content = connection.recv()
            except (EOFError, OSError):
                raise _exit_error(processes[connection]) from None
            if kind == "message":
                receive(content)
            elif kind == "result":
                return content
            elif kind == "error":
                raise content
            else:
                by_sentinel = {process.sentinel: process for process in processes.values()}
                dead = wait(list(by_sentinel), EXIT_GRACE_SECONDS)
                raise _exit_error(by_sentinel[dead[0]]) if dead else RuntimeError(content)


def _exit_error(process: Any) -> UserError:
    process.join()
    if process.exitcode == -signal.SIGKILL:
        return UserError(f"One of the run's processes was killed. {KILLED_ADVICE}")
    return UserError(f"One of the run's processes ended with status {process.exitcode}.")


def _worker(
    work: Callable[[Send], Any], pipe: Connection, rank: int, count: int, threads: int, store: Path
) -> None:
    watchdog = threading.Thread(target=_die_with_parent, daemon=True)
    watchdog.start()
    with stopping.on_signals():
        try:
            if rank:
                # Only rank 0 prints messages and handles stop signals.
                sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
                _init_process_group(rank, count, threads, store)
                work(lambda _: None)
            else:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, stopping.SIGNALS)
                _init_process_group(rank, count, threads, store)
                pipe.send(("result", work(lambda content: pipe.send(("message", content)))))
        except (UserError, OSError, Stopped) as error:
            pipe.send(("error", error))
        except Exception:
            pipe.send(("crash", f"Process {rank} of {count} failed:\n{traceback.format_exc()}"))
        signal.pthread_sigmask(signal.SIG_BLOCK, stopping.SIGNALS)
        watchdog.join()


def _init_process_group(rank: int, count: int, threads: int, store: Path) -> None:
    """The workers find each other through a file, and use only the loopback interface."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    os.environ.update({name: str(value) for name, value in ranks.items()})
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    # The oldest torch that we support does not know the option's new name.
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
    gpu = torch.device("cuda", rank) if torch.cuda.is_available() else None
    if gpu:
        torch.cuda.set_device(gpu)
    distributed.init_process_group(
        "nccl" if gpu else "gloo",
        store=distributed.FileStore(str(store), count),
        rank=rank,
        world_size=count,
        timeout=COLLECTIVE_TIMEOUT,
        device_id=gpu,
    )


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
