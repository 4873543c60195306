"""All access to MLflow: which store is in use, its lock, and one message for every failure.

Callers enter `open_store`, and write through the `Experiment`s of the `Store` that it yields.
"""

import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote, urlsplit

import psutil
from filelock import FileLock

from promptrig.config.validate import read_params
from promptrig.console import say, without_credentials
from promptrig.environment import project_root, state_folder, turn_telemetry_off
from promptrig.errors import UserError
from promptrig.files import value_hash
from promptrig.tracking.experiment import Experiment

# The names that `mlflow ui` looks for in its working directory.
DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
SQLITE = "sqlite:///"
PROBE_SECONDS = 3
# How long stages leave a server alone after it has kept one of them waiting.
PAUSE_SECONDS = 300
# Set in Slurm jobs. SQLite's locks do not work across hosts, so the coordinator mirrors their runs.
ON_ANOTHER_HOST = "PROMPTRIG_ON_ANOTHER_HOST"
LOCK_SECONDS = 300
MLFLOW_SETTINGS = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # Enough for a server that restarts, and too few to hold a stage up.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    # A pooled connection would keep writing to a database that the user has since deleted.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}
ABOUT_RUNS = "A run for each method and seed. `score` is on test data, and trials have none."
ABOUT_TABLES = "Each version of each table, and the report. Each links to the runs behind it."


class TrackingError(UserError):
    def __init__(self, where: str, cause: Exception) -> None:
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        reason = without_credentials(reason)
        if login := os.environ.get("MLFLOW_TRACKING_USERNAME"):  # An experiment's name has it.
            reason = reason.replace(f"promptrig-{quote_plus(login)}-", "promptrig-USER-")
        super().__init__(f"Cannot write to MLflow at {where}: {reason}.")
        self.where = where


class StoreOnAnotherHost(UserError):
    """The store is a file, which only the host that submitted this job writes."""


@contextmanager
def open_store(thorough: bool = False) -> Iterator["Store"]:
    """Open the store under a lock, so that two processes cannot both add the same run.

    A `thorough` caller has the whole database checked first, and tries a server that lately hung.
    """
    turn_telemetry_off()
    for name, value in MLFLOW_SETTINGS.items():
        os.environ.setdefault(name, value)
    where = "the address in MLFLOW_TRACKING_URI"
    try:
        _set_logging_level()
        location = store_location()
        where = str(location)
        if isinstance(location, LocalStore) and os.environ.get(ON_ANOTHER_HOST):
            raise StoreOnAnotherHost(f"A cluster's job does not write {where}.")
        state_folder().mkdir(exist_ok=True)
        lock = FileLock(state_folder() / "mlflow.lock", timeout=LOCK_SECONDS)
        with lock, location.guarded(thorough):
            yield Store(location)
    except UserError:
        raise
    except Exception as error:
        # The errors of stores, servers and artifact plug-ins share no narrower base class.
        raise TrackingError(where, error) from error


def _set_logging_level() -> None:
    # MLflow reads this variable only on import, which may already have happened.
    level = os.environ["MLFLOW_LOGGING_LEVEL"].upper()
    logging.getLogger("mlflow").setLevel(level)
    # It logs a database's error with a traceback, and then raises it.
    logging.getLogger("mlflow.store.db").setLevel("CRITICAL" if level == "ERROR" else level)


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
    return RemoteStore(_with_credentials_apart(uri))


def _with_credentials_apart(uri: str) -> str:
    """MLflow quotes its address in errors, so it gets a server's credentials as variables."""
    scheme, _, rest = uri.partition("://")
    # By hand, since a typed password may hold a / or a #, where a parser would end the host.
    credentials, _, address = rest.rpartition("@")
    user, _, password = credentials.partition(":")
    # MLflow's variables take no user without a password, and after a / an @ is part of the path.
    if not password or "/" in user:
        return uri
    if scheme.lower() not in ("http", "https"):
        # A database's driver needs them in the address, where they must be escaped.
        escaped = (quote(unquote(part), safe="") for part in (user, password))
        return f"{scheme}://{':'.join(escaped)}@{address}"
    os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(user)
    os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(password)
    os.environ["MLFLOW_TRACKING_URI"] = f"{scheme}://{address}"
    return f"{scheme}://{address}"


def _may_log_texts() -> bool:
    """An environment variable can name any server, so only the project's own settings can ask."""
    try:
        return read_params(project_root() / "params.yaml")[0].mlflow.log_texts
    except UserError:
        return False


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

    @contextmanager
    def guarded(self, thorough: bool) -> Iterator[None]:
        """Set a damaged database aside. Checking every page is slow, so a stage does not."""
        self._set_aside_if_damaged("PRAGMA quick_check" if thorough else "PRAGMA schema_version")
        try:
            yield
        except Exception:
            self._set_aside_if_damaged("PRAGMA quick_check")
            raise
        self._put_scores_first()

    def _put_scores_first(self) -> None:
        """The Compare page plots a run's first metric, which for one logged live is its loss."""
        with closing(sqlite3.connect(self.database, timeout=20)) as database, database:
            database.execute(
                "UPDATE latest_metrics SET rowid = -rowid WHERE key = 'score' AND rowid > 0"
            )

    def _set_aside_if_damaged(self, check: str) -> None:
        # Another name is the user's own choice, and may be a mistake for a file that they need.
        if self.database.name != DATABASE or not self.database.exists():
            return
        try:
            with closing(sqlite3.connect(self.database, timeout=20)) as database:
                (answer,) = database.execute(check).fetchone()
            # Only a fault is a text other than "ok".
            damaged = isinstance(answer, str) and answer != "ok"
        except sqlite3.DatabaseError as error:
            damaged = error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        if damaged:
            aside = f"{DATABASE}.damaged-{time.time_ns() // 10**6}"
            # An old journal would be played back into the new database.
            for ending in ("-journal", "-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    self.database.with_name(DATABASE + ending).rename(
                        self.database.with_name(aside + ending)
                    )
            say(
                f"Warning: {self.database} was damaged, and is now {aside}. A new store takes its "
                "place, which `promptrig mirror` and `promptrig ui` fill with every finished run."
            )

    def prepare(self) -> None:
        """Call with the store's lock held."""
        if self.database.exists():
            self._migrate()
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

    def _migrate(self) -> None:
        """MLflow has no call for either of these."""
        with closing(sqlite3.connect(self.database, timeout=20)) as database, database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone():
                return
            self._follow_a_move(database)
            # In place, unlike on a server, so that each run keeps its id.
            for table in ("latest_metrics", "metrics"):
                database.execute(
                    f"UPDATE OR REPLACE {table} SET key = 'validation_score' WHERE key = 'score' "
                    "AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'scored_on' "
                    "AND value = 'validation')"
                )

    def _follow_a_move(self, database: sqlite3.Connection) -> None:
        """MLflow stores absolute paths."""
        current = self.artifacts.as_uri()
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
        return without_credentials(self.uri)

    @contextmanager
    def guarded(self, thorough: bool) -> Iterator[None]:
        """A file tells the next stages of a server that hangs, or each would wait for it again."""
        hung = state_folder() / f"mlflow-{value_hash(str(self))[:8]}.hung"
        if not thorough and hung.exists() and time.time() - hung.stat().st_mtime < PAUSE_SECONDS:
            raise ConnectionError(f"it hung less than {PAUSE_SECONDS // 60} minutes ago")
        started = time.monotonic()
        try:
            yield
        except Exception:
            if time.monotonic() - started >= PROBE_SECONDS:
                hung.touch()
            raise
        hung.unlink(missing_ok=True)

    def prepare(self) -> None:
        """Fail in seconds on a server that is down, or whose database hangs."""
        import requests

        if urlsplit(self.uri).scheme not in ("http", "https"):
            return
        try:
            # Any answer will do. /health would answer without the server's database.
            address = f"{self.uri.rstrip('/')}/api/2.0/mlflow/experiments/get?experiment_id=0"
            requests.get(address, timeout=PROBE_SECONDS)
        except requests.exceptions.SSLError:
            # It answered, and MLflow has its own certificate settings.
            return
        except requests.RequestException as error:
            raise ConnectionError("the server does not answer") from error


class Store:
    """The project's two MLflow experiments: one for runs, and one for tables."""

    def __init__(self, location: LocalStore | RemoteStore) -> None:
        location.prepare()
        from mlflow import MlflowClient
        from mlflow.utils.credentials import read_mlflow_creds

        self._client = MlflowClient(location.uri)
        self._artifacts = location.artifacts.as_uri() if isinstance(location, LocalStore) else None
        self._log_texts = isinstance(location, LocalStore) or _may_log_texts()
        login = None if self._artifacts else read_mlflow_creds().username
        self._user = login or psutil.Process().username()
        # On a server with logins, only its creator may write to an experiment.
        own = f"promptrig-{login}-{project_root().name}" if login else "promptrig"
        self._name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or own

    def runs(self) -> Experiment:
        return self._experiment(self._name, ABOUT_RUNS)

    def tables(self) -> Experiment:
        return self._experiment(f"{self._name}-tables", ABOUT_TABLES)

    def _experiment(self, name: str, about: str) -> Experiment:
        return Experiment(self._client, name, about, self._artifacts, self._log_texts, self._user)


@cache
def _warned_stores() -> set[str]:
    return set()
