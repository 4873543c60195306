"""A process that imports the slow libraries once, and forks a worker for each stage.

It imports nothing of promptrig, so each worker reads the code of the checkout that asked for it.
A worker takes over the stage's streams, folder and environment, and dies with the stage.
"""

import atexit
import gc
import json
import os
import signal
import socket
import struct
import sys
import threading
import traceback
from importlib import import_module
from typing import NoReturn

IDLE_SECONDS = 20
LIBRARIES = (
    "torch",
    "torch._dynamo",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.bart.modeling_bart",
    "transformers.models.t5.modeling_t5",
    "transformers.models.gpt2.modeling_gpt2",
    "transformers.optimization",
    "rouge_score.rouge_scorer",
    "mlflow",
    "mlflow.store.tracking.sqlalchemy_store",
)


def serve(listener: socket.socket) -> None:
    """Fork a worker for each connection from this user, until idle for `IDLE_SECONDS`."""
    for library in LIBRARIES:
        import_module(library)
    # Garbage collection in a worker would otherwise copy every page that holds an object.
    gc.freeze()
    listener.settimeout(1)
    idle = 0
    while idle < IDLE_SECONDS:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            idle = 0 if _has_workers() else idle + 1
            continue
        with connection:
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("3i", credentials)[1] == os.getuid() and os.fork() == 0:
                listener.close()
                _work(connection)
        idle = 0


def _has_workers() -> bool:
    """Reap the workers that have exited, and return whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _work(connection: socket.socket) -> NoReturn:
    status = 1
    try:
        _, streams, _, _ = socket.recv_fds(connection, 1, 3)
        request = json.loads(connection.makefile().readline())
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(request["folder"])
        os.umask(request["umask"])
        os.environ.update(request["environment"])
        for name in [name for name in os.environ if name.startswith("DVC_")]:
            if name not in request["environment"]:
                del os.environ[name]
        sys.path[:] = request["path"]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        connection.sendall(f"{os.getpid()}\n".encode())
        threading.Thread(target=_die_with, args=[connection], daemon=True).start()
        status = import_module(request["module"]).run(request["arguments"])
    except BrokenPipeError:  # The stage was stopped while the libraries were imported.
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
            connection.sendall(f"{status}\n".encode())
        finally:
            os._exit(status)


def _die_with(connection: socket.socket) -> None:
    """Kill this worker when the client closes the connection, as it does when it is killed."""
    try:
        connection.recv(1)
    finally:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
