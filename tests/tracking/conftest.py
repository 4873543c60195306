import os
import shutil

import pytest

from promptrig.tracking.store import LocalStore
from tracking.support import View


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """Opening a store sets MLflow's variables, and the user may have set others."""
    before = dict(os.environ)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield
    for name in set(os.environ) - set(before):
        if name.startswith("MLFLOW_"):
            del os.environ[name]


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    store = LocalStore(tmp_path_factory.mktemp("store") / "mlflow.db")
    store.prepare()
    return store.database


@pytest.fixture
def view(project, empty_database, monkeypatch):
    """The project's store, copied so as not to run MLflow's migrations for every test."""
    shutil.copy(empty_database, project)
    # MLflow keeps one engine for each store, so this client must open it as promptrig does.
    monkeypatch.setenv("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
    return View(project)
