"""Hand a stage to a process that has torch, transformers and MLflow imported already.

Those imports take longer than most of the demo's stages. See `warm_server` for the other side.
"""

import hashlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import sysconfig
from contextlib import suppress
from functools import partial
from pathlib import Path

from promptrig import stopping
from promptrig.console import say
from promptrig.errors import KILLED_ADVICE

WARM_START_VARIABLE = "PROMPTRIG_WARM_START"
SERVER = Path(__file__).with_name("warm_server.py")
# These differ from stage to stage, and no library reads them while it is imported.
PER_STAGE_VARIABLES = ("DVC_", "PWD", "OLDPWD", "SHLVL", "_", "PYTEST_CURRENT_TEST")
KILLED_STATUS = 137


def delegate(module: str, arguments: list[str]) -> int | None:
    """Call `module.run(arguments)` in a warm process, and return its exit status.

    None means that no warm process took the work, so the caller must do it.
    """
    if not _available():
        return None
    request = {
        "module": module,
        "arguments": arguments,
        "path": sys.path,
        "folder": str(Path.cwd()),
        "environment": dict(os.environ),
        "umask": _umask(),
    }
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            _connect(connection)
            socket.send_fds(connection, [b"\n"], [0, 1, 2])
            connection.sendall(json.dumps(request).encode() + b"\n")
            replies = connection.makefile()
            worker = int(replies.readline())
        # The server was exiting, or belongs to another user. No work has started.
        except (OSError, ValueError):
            return None
        forwarded = (*stopping.heeded(), signal.SIGTSTP, signal.SIGCONT)
        with stopping.handled(forwarded, partial(_forward, worker)):
            if status := replies.readline():
                return int(status)
    say(f"Error: The stage was killed. {KILLED_ADVICE}")
    return KILLED_STATUS


def _available() -> bool:
    # Forking is unsafe on macOS and once CUDA has started, and runs on a GPU are long anyway.
    gpu = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")))
    return sys.platform == "linux" and not gpu and os.environ.get(WARM_START_VARIABLE) != "0"


def _connect(connection: socket.socket) -> None:
    address = f"\0promptrig-{_process_state_hash()}"
    try:
        connection.connect(address)
    except ConnectionRefusedError:
        _start_server(address)
        connection.connect(address)
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    if struct.unpack("3i", credentials)[1] != os.getuid():
        raise PermissionError(address)


def _start_server(address: str) -> None:
    # Listening starts here, so that requests queue while the server imports.
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError:  # Another stage was faster.
            return
        listener.listen()
        subprocess.Popen(
            [sys.executable, "-P", SERVER, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            cwd="/",
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


def _process_state_hash() -> str:
    """A hash of what a forked worker inherits. A server is shared only if all of it agrees."""
    facts = [
        os.getuid(),
        sys.executable,
        Path(sysconfig.get_path("purelib")).stat().st_mtime_ns,
        SERVER.read_text(),
        sorted(item for item in os.environ.items() if not item[0].startswith(PER_STAGE_VARIABLES)),
        sorted(os.sched_getaffinity(0)),
        os.nice(0),
        Path("/proc/self/cgroup").read_text(),
        Path("/proc/self/limits").read_text(),
        Path("/proc/self/ns/mnt").readlink(),
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _forward(worker: int, number: int) -> None:
    pausing = number == signal.SIGTSTP
    with suppress(ProcessLookupError):
        os.kill(worker, signal.SIGSTOP if pausing else number)
    if pausing:
        os.kill(os.getpid(), signal.SIGSTOP)
