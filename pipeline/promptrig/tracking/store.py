"""All access to MLflow: which store is in use, its lock, and one message for every failure.

Callers enter `open_store`, and write through the `Experiment`s of the `Store` that it yields.
"""

import logging
import os
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

from promptrig.console import say
from promptrig.environment import project_root, state_folder, turn_telemetry_off
from promptrig.errors import UserError

# The names that `mlflow ui` looks for in its working directory.
DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
SQLITE = "sqlite:///"
PROBE_SECONDS = 3
# Set in Slurm jobs. SQLite's locks do not work across hosts, so the coordinator mirrors their runs.
ON_ANOTHER_HOST = "PROMPTRIG_ON_ANOTHER_HOST"
KEY_TAG = "key"
ERROR_TAG = "error"
LOCK_SECONDS = 300
METRICS_PER_BATCH = 1000
# Servers of some versions choose an experiment's view by this. For the others, see ui_app.
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}
MLFLOW_SETTINGS = {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    # A pooled connection would keep writing to a database that the user has since deleted.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}


class TrackingError(UserError):
    def __init__(self, where: str, cause: Exception) -> None:
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        super().__init__(f"Cannot write to MLflow at {where}: {reason}.")
        self.where = where


class StoreOnAnotherHost(UserError):
    """The store is a file, which only the host that submitted this job writes."""


class MetricPoint(NamedTuple):
    name: str
    value: float
    step: int = 0


class RunEntry(NamedTuple):
    """What is needed of an MLflow run to decide whether to write it again."""

    run_id: str
    started_ms: int
    complete: bool
    deleted: bool


@contextmanager
def open_store() -> Iterator["Store"]:
    """Open the store under a lock, so that two processes cannot both add the same run."""
    turn_telemetry_off()
    for name, value in MLFLOW_SETTINGS.items():
        os.environ.setdefault(name, value)
    where = "the address in MLFLOW_TRACKING_URI"
    try:
        # MLflow reads this variable only on import, which may already have happened.
        logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())
        location = store_location()
        where = str(location)
        if isinstance(location, LocalStore) and os.environ.get(ON_ANOTHER_HOST):
            raise StoreOnAnotherHost(f"A cluster's job does not write {where}.")
        state_folder().mkdir(exist_ok=True)
        with FileLock(state_folder() / "mlflow.lock", timeout=LOCK_SECONDS):
            yield Store(location)
    except UserError:
        raise
    except Exception as error:
        # The errors of stores, servers and artifact plug-ins share no narrower base class.
        raise TrackingError(where, error) from error


@contextmanager
def warn_on_failure() -> Iterator[None]:
    """Turn a failure of MLflow into one warning, since its view can be rebuilt from the files."""
    try:
        yield
    except StoreOnAnotherHost:
        pass
    except TrackingError as error:
        if error.where not in _warned_stores():
            _warned_stores().add(error.where)
            say(f"Warning: {error} The results are safe, and `promptrig mirror` adds them later.")


def store_location() -> "LocalStore | RemoteStore":
    """A relative database path starts at the user's checkout, even in a temporary experiment."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or SQLITE + DATABASE
    if uri.startswith(SQLITE):
        path = unquote(uri.removeprefix(SQLITE).partition("?")[0])
        return LocalStore((project_root() / path).resolve())
    return RemoteStore(uri)


@dataclass(frozen=True)
class LocalStore:
    """An SQLite database, with the artifacts in a folder next to it."""

    database: Path

    def __str__(self) -> str:
        return str(self.database)

    @property
    def uri(self) -> str:
        return SQLITE + quote(str(self.database))

    @property
    def artifacts(self) -> Path:
        return self.database.with_name(ARTIFACTS)

    def prepare(self) -> None:
        """Call with the store's lock held."""
        if self.database.exists():
            self._update_artifact_paths()
        else:
            self._create()

    def _create(self) -> None:
        """MLflow's migrations are not atomic, so the database is renamed into place at the end."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        self.database.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=self.database.parent) as folder:
            draft = LocalStore(Path(folder) / DATABASE)
            SqlAlchemyStore(draft.uri, self.artifacts.as_uri()).engine.dispose()
            draft.database.replace(self.database)

    def _update_artifact_paths(self) -> None:
        """Follow a moved project. MLflow stores absolute paths, and has no call to change them."""
        current = self.artifacts.as_uri()
        with closing(sqlite3.connect(self.database, timeout=20)) as database, database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone():
                return
            moved = database.execute(
                "SELECT experiment_id, artifact_location FROM experiments "
                "WHERE artifact_location LIKE ? AND artifact_location != ?",
                (f"file:%/{ARTIFACTS}", current),
            )
            for experiment, previous in moved.fetchall():
                database.execute(
                    "UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?) "
                    "WHERE experiment_id = ?",
                    (previous, current, experiment),
                )
                database.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                    (current, experiment),
                )


@dataclass(frozen=True)
class RemoteStore:
    """Any other tracking URI, usually that of a server."""

    uri: str

    def __str__(self) -> str:
        """The URI without a user name and password, since messages end up in logs."""
        parts = urlsplit(self.uri)
        return self.uri.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)

    def prepare(self) -> None:
        """Fail in seconds on a server that is down, where MLflow would retry for minutes."""
        import requests

        if urlsplit(self.uri).scheme not in ("http", "https"):
            return
        try:
            requests.get(f"{self.uri.rstrip('/')}/health", timeout=PROBE_SECONDS)
        except requests.exceptions.SSLError:
            # It answered, and MLflow has its own certificate settings.
            return
        except requests.RequestException as error:
            raise ConnectionError("the server does not answer") from error


class Experiment:
    """An MLflow experiment whose runs are found by their key."""

    def __init__(self, client: Any, name: str, artifacts: str | None) -> None:
        self._client, self._local = client, artifacts is not None
        found = client.get_experiment_by_name(name)
        if found is None:
            self.id: str = client.create_experiment(name, artifacts, TRAINING_VIEW)
            return
        self.id = found.experiment_id
        if found.lifecycle_stage == "deleted":
            # A deleted experiment keeps its name, so a new one cannot be created.
            client.restore_experiment(self.id)

    def entries(self, key: str | None = None, deleted: bool = False) -> dict[str, list[RunEntry]]:
        """The runs by key: all of them, or only those with `key`."""
        from mlflow.entities import ViewType

        view = ViewType.ALL if deleted else ViewType.ACTIVE_ONLY
        condition = f"tags.`{KEY_TAG}` = '{key}'" if key else ""
        found: dict[str, list[RunEntry]] = defaultdict(list)
        token = None
        while True:
            page = self._client.search_runs([self.id], condition, view, page_token=token)
            for run in page:
                found[run.data.tags.get(KEY_TAG, "")].append(self._entry(run.info))
            if not (token := page.token):
                return found

    def _entry(self, info: Any) -> RunEntry:
        deleted, address = info.lifecycle_stage == "deleted", urlsplit(info.artifact_uri)
        lost = self._local and address.scheme == "file" and not Path(unquote(address.path)).exists()
        complete = info.status == "FINISHED" and not lost
        return RunEntry(info.run_id, info.start_time, complete, deleted)

    def begin(
        self, name: str, started: float, tags: Mapping[str, str], params: Mapping[str, str]
    ) -> str:
        from mlflow.entities import Param

        run = self._client.create_run(self.id, milliseconds(started), dict(tags), name)
        if params:
            self._client.log_batch(run.info.run_id, params=[Param(*p) for p in params.items()])
        return str(run.info.run_id)

    def reopen(self, run_id: str, params: Mapping[str, str]) -> set[tuple[str, int]] | None:
        """Reopen an unfinished run, and return its logged (name, step) pairs. None if finished."""
        from mlflow.entities import Param

        run = self._client.get_run(run_id)
        if run.info.status == "FINISHED":
            return None
        self._client.update_run(run_id, "RUNNING")
        self._client.log_batch(run_id, params=[Param(*p) for p in params.items()])
        if ERROR_TAG in run.data.tags:
            self._client.delete_tag(run_id, ERROR_TAG)
        curves = (self._client.get_metric_history(run_id, name) for name in run.data.metrics)
        return {(point.key, point.step) for curve in curves for point in curve}

    def log(self, run_id: str, points: Sequence[MetricPoint], time: float) -> None:
        from mlflow.entities import Metric

        metrics = [Metric(name, value, milliseconds(time), step) for name, value, step in points]
        for first in range(0, len(metrics), METRICS_PER_BATCH):
            self._client.log_batch(run_id, metrics[first : first + METRICS_PER_BATCH])

    def tag(self, run_id: str, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        self._client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])

    def attach(self, run_id: str, files: Sequence[Path]) -> None:
        for path in files:
            self._client.log_artifact(run_id, str(path))

    def end(self, run_id: str, status: str, time: float) -> None:
        self._client.set_terminated(run_id, status, milliseconds(time))

    def delete(self, entries: Sequence[RunEntry]) -> None:
        for entry in entries:
            self._client.delete_run(entry.run_id)


class Store:
    """The project's two MLflow experiments: one for runs, and one for tables."""

    def __init__(self, location: LocalStore | RemoteStore) -> None:
        location.prepare()
        from mlflow import MlflowClient

        self._client = MlflowClient(location.uri)
        self._artifacts = location.artifacts.as_uri() if isinstance(location, LocalStore) else None
        self._name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "promptrig"

    def runs(self) -> Experiment:
        return Experiment(self._client, self._name, self._artifacts)

    def tables(self) -> Experiment:
        return Experiment(self._client, f"{self._name}-tables", self._artifacts)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


@cache
def _warned_stores() -> set[str]:
    return set()
