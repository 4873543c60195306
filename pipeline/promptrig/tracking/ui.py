"""Serve MLflow's UI on the loopback interface only."""

import json
import os
import socket
import sys

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.tracking.mirror import organise
from promptrig.tracking.store import LocalStore, open_store, store_location
from promptrig.tracking.ui_app import START_VIEW
from promptrig.tracking.views import main_state, save_tables_view, view_address

HOST = "127.0.0.1"


def serve(port: int = 5000) -> None:
    """Replace this process with the server, so that ending it ends the server."""
    location = store_location()
    if not isinstance(location, LocalStore):
        say(f"MLFLOW_TRACKING_URI is set, so the runs are at {location}. Unset it to serve here.")
        return
    _check_free(port)
    environment = dict(os.environ)
    with open_store() as store:
        organise(runs := store.runs())
        save_tables_view(tables := store.tables())
    address = view_address(runs.id)
    view = {"address": address, "states": {each.id: main_state(each) for each in (runs, tables)}}
    say(f"MLflow starts in a few seconds at http://{HOST}:{port}/{address}\nStop it with Ctrl-C.")
    environment |= {
        START_VIEW: json.dumps(view),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        # The job runner is a dozen processes that only generative AI features use.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "PYTHONWARNINGS": os.environ.get("PYTHONWARNINGS", "ignore"),
    }
    options = {
        "--backend-store-uri": location.uri,
        "--artifacts-destination": location.artifacts.as_uri(),
        "--app-name": "promptrig",
        "--host": HOST,
        "--port": str(port),
        "--workers": "1",
        "--uvicorn-opts": "--log-level warning",
    }
    arguments = [f"{option}={value}" for option, value in options.items()]
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "ui", *arguments], environment)


def _check_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot serve on port {port}: {error}. Choose another, as in `make ui PORT=5001` or "
            "`promptrig ui --port 5001`."
        ) from error
