import os
from pathlib import Path

import pytest
from hypothesis import settings

from promptrig.environment import turn_telemetry_off

turn_telemetry_off()
# Tiny models gain nothing from threads, and test processes run side by side.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("PROMPTRIG_TEST_DATA", REAL_DATA))
    if not folder.is_dir():
        pytest.skip("needs the real data sets: set PROMPTRIG_TEST_DATA to a `data_dir` with them")
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty folder that is the project's root and the working directory."""
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path
