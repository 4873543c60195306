"""The one way into MLflow: which store is in use, a lock, and one message for every fault."""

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
# Set for a cluster's jobs: SQLite's locks do not hold across hosts, so their starter mirrors them.
ON_ANOTHER_HOST = "PROMPTRIG_ON_ANOTHER_HOST"


@dataclass(frozen=True)
class LocalStore:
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
            self._follow_move()
        else:
            self._create()

    def _create(self) -> None:
        """MLflow's migrations are no transaction, so only a complete database gets the name."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        self.database.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=self.database.parent) as folder:
            draft = LocalStore(Path(folder) / DATABASE)
            SqlAlchemyStore(draft.uri, self.artifacts.as_uri()).engine.dispose()
            draft.database.replace(self.database)

    def _follow_move(self) -> None:
        """MLflow stores absolute artifact paths, and has no call that changes them."""
        here = self.artifacts.as_uri()
        with closing(sqlite3.connect(self.database, timeout=20)) as database, database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone():
                return
            moved = database.execute(
                "SELECT experiment_id, artifact_location FROM experiments "
                "WHERE artifact_location LIKE ? AND artifact_location != ?",
                (f"file:%/{ARTIFACTS}", here),
            )
            for experiment, there in moved.fetchall():
                database.execute(
                    "UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?) "
                    "WHERE experiment_id = ?",
                    (there, here, experiment),
                )
                database.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                    (here, experiment),
                )


@dataclass(frozen=True)
class RemoteStore:
    uri: str

    def __str__(self) -> str:
        """Without a name and password, since messages end up in logs."""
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


def locate() -> LocalStore | RemoteStore:
    """A relative database lies in the user's checkout, never in an experiment's temporary one."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or SQLITE + DATABASE
    if uri.startswith(SQLITE):
        path = unquote(uri.removeprefix(SQLITE).partition("?")[0])
        return LocalStore((project_root() / path).resolve())
    return RemoteStore(uri)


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
    # A pooled connection would go on writing to a database that the user has since deleted.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}


class TrackingError(UserError):
    def __init__(self, where: str, cause: Exception) -> None:
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        super().__init__(f"Cannot write to MLflow at {where}: {reason}.")
        self.where = where


class LeftToAnotherHost(UserError):
    """The store is a file, which only the host that submitted this job writes."""


class Point(NamedTuple):
    name: str
    value: float
    step: int = 0


class Entry(NamedTuple):
    """An MLflow run, as far as it matters for whether to write it again."""

    run_id: str
    started_ms: int
    complete: bool
    deleted: bool


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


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
            # A deleted experiment keeps its name, so there can be no other.
            client.restore_experiment(self.id)

    def entries(self, key: str | None = None, deleted: bool = False) -> dict[str, list[Entry]]:
        """By key, the runs with one key or with any."""
        from mlflow.entities import ViewType

        view = ViewType.ALL if deleted else ViewType.ACTIVE_ONLY
        condition = f"tags.`{KEY_TAG}` = '{key}'" if key else ""
        found: dict[str, list[Entry]] = defaultdict(list)
        token = None
        while True:
            page = self._client.search_runs([self.id], condition, view, page_token=token)
            for run in page:
                found[run.data.tags.get(KEY_TAG, "")].append(self._entry(run.info))
            if not (token := page.token):
                return found

    def _entry(self, info: Any) -> Entry:
        deleted, address = info.lifecycle_stage == "deleted", urlsplit(info.artifact_uri)
        lost = self._local and address.scheme == "file" and not Path(unquote(address.path)).exists()
        complete = info.status == "FINISHED" and not lost
        return Entry(info.run_id, info.start_time, complete, deleted)

    def begin(
        self, name: str, started: float, tags: Mapping[str, str], params: Mapping[str, str]
    ) -> str:
        from mlflow.entities import Param

        run = self._client.create_run(self.id, milliseconds(started), dict(tags), name)
        if params:
            self._client.log_batch(run.info.run_id, params=[Param(*p) for p in params.items()])
        return str(run.info.run_id)

    def reopen(self, run_id: str, params: Mapping[str, str]) -> set[tuple[str, int]] | None:
        """The names and steps of the points that an unfinished run has. None if it had finished."""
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

    def log(self, run_id: str, points: Sequence[Point], time: float) -> None:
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

    def delete(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._client.delete_run(entry.run_id)


class Store:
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


@contextmanager
def opened() -> Iterator[Store]:
    """The lock makes looking for a run and adding it one step, for all of a project's processes."""
    turn_telemetry_off()
    for name, value in MLFLOW_SETTINGS.items():
        os.environ.setdefault(name, value)
    where = "the address in MLFLOW_TRACKING_URI"
    try:
        # MLflow reads the variable only on import, which may be past.
        logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())
        location = locate()
        where = str(location)
        if isinstance(location, LocalStore) and os.environ.get(ON_ANOTHER_HOST):
            raise LeftToAnotherHost(f"A cluster's job does not write {where}.")
        state_folder().mkdir(exist_ok=True)
        with FileLock(state_folder() / "mlflow.lock", timeout=LOCK_SECONDS):
            yield Store(location)
    except UserError:
        raise
    except Exception as error:
        # Stores, servers and artifact plug-ins share no base class for their faults.
        raise TrackingError(where, error) from error


@contextmanager
def harmless() -> Iterator[None]:
    """A fault of MLflow's costs no result, since the view can be rebuilt from the files."""
    try:
        yield
    except LeftToAnotherHost:
        pass
    except TrackingError as error:
        if error.where not in _warned():
            _warned().add(error.where)
            say(f"Warning: {error} The results are safe, and `promptrig mirror` adds them later.")


@cache
def _warned() -> set[str]:
    return set()
