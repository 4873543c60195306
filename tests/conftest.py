import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from promptrig.environment import turn_telemetry_off

turn_telemetry_off()
# Tiny models gain nothing from threads, and test processes run side by side.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# DVC starts stages with it. This is its default, and unlike bash it may stay as their parent.
os.environ["SHELL"] = "/bin/sh"

# A bare GPU node may lack it, and runs no test that needs it.
with suppress(ModuleNotFoundError):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")

# rouge-score brings absl, whose handler would hold pytest's capture file, and close it when a
# library that is imported later, such as submitit, configures logging.
with suppress(ModuleNotFoundError):
    from absl.logging import get_absl_handler

    get_absl_handler().python_handler.stream = sys.__stderr__

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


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
