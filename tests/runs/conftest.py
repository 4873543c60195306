import os
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from promptrig.runs.resume import INTERVAL_VARIABLE
from promptrig.stages import train


@pytest.fixture(autouse=True)
def own_project(project, monkeypatch, request):
    """With the default interval, and without MLflow unless the test asks for it."""
    monkeypatch.delenv(INTERVAL_VARIABLE, raising=False)
    if "with_mlflow" not in request.fixturenames:
        nobody = SimpleNamespace(finish=lambda run: None)
        monkeypatch.setattr(train, "watched", lambda *_: nullcontext(nobody))
        monkeypatch.setattr(train, "mirror_runs", lambda runs: None)


@pytest.fixture
def with_mlflow(monkeypatch):
    """Opening a store sets MLflow's variables."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with patch.dict(os.environ):
        yield


@pytest.fixture
def every_step(own_project, monkeypatch):
    monkeypatch.setenv(INTERVAL_VARIABLE, "0")
