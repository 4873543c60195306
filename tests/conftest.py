import csv
import gc
import json
import os
import sys
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from promptrig import fingerprint, registry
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


@pytest.fixture(autouse=True)
def gpu_or_its_simulation(request):
    """A test marked `gpu` runs offline, and on a simulated device if there is no card."""
    with ExitStack() as stack:
        if request.node.get_closest_marker("gpu"):
            import torch

            stack.enter_context(patch("huggingface_hub.constants.HF_HUB_OFFLINE", True))
            if not torch.cuda.is_available():
                from support.pretend_gpu import NEED_A_CARD, pretend_gpu

                if lacking := NEED_A_CARD.get(request.node.originalname):
                    pytest.skip(f"needs a real GPU, for its {lacking}")
                stack.enter_context(pretend_gpu())
        yield


def pytest_runtest_call():
    # Every run collects garbage, which would otherwise visit all that has been imported so far.
    gc.collect()
    gc.freeze()


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def without_earlier_plugins():
    """A process loads plug-ins once, and each test has a project of its own."""
    registries = (registry.METHODS, registry.LOSSES, registry.METRICS)
    built_in = [dict(each.loaded) for each in registries]
    yield
    if loaded := [name for name in sys.modules if name.partition(".")[0] == registry.PLUGINS]:
        for name in loaded:
            del sys.modules[name]
        for each, entries in zip(registries, built_in, strict=True):
            each.loaded.clear()
            each.loaded.update(entries)
        fingerprint._module.cache_clear()
        fingerprint._definition.cache_clear()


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


# The fixtures below import in their bodies, since a bare GPU node lacks some of the libraries.


@pytest.fixture
def stage_project(project, monkeypatch, request):
    """For running stages: with the default checkpoint interval, and without MLflow unless asked."""
    monkeypatch.delenv("PROMPTRIG_CHECKPOINT_SECONDS", raising=False)
    if "with_mlflow" not in request.fixturenames:
        nobody = SimpleNamespace(finish=lambda run: None)
        monkeypatch.setattr("promptrig.stages.jobs.watched", lambda *_: nullcontext(nobody))
        monkeypatch.setattr("promptrig.stages.train.mirror_runs", lambda runs: None)


@pytest.fixture
def with_mlflow(monkeypatch):
    """Opening a store sets MLflow's variables."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with patch.dict(os.environ):
        yield


@pytest.fixture
def every_step(stage_project, monkeypatch):
    monkeypatch.setenv("PROMPTRIG_CHECKPOINT_SECONDS", "0")


@pytest.fixture(scope="session")
def tiny_bart():
    from support.engine import backbone

    return backbone("bart")


@pytest.fixture
def questions(tmp_path):
    from promptrig.data.datasets.qrecc import QRECC_FILES
    from promptrig.data.origins import SAMPLE

    turns = json.loads((SAMPLE / QRECC_FILES["train"]).read_text())[:60]
    with (path := tmp_path / "questions.csv").open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["question", "history", "rewrite", "conversation", "desk"])
        for turn in turns:
            number, history = turn["Conversation_no"], " ".join(turn["Context"])[:30]
            desk = ["R&D | <b>", "Café"][number % 2]
            writer.writerow([turn["Question"], history, turn["Rewrite"], number, desk])
    return path
