"""Which MLflow store is in use, and the care that a local one needs."""

import os
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from promptrig.environment import project_root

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
