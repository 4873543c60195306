"""The real DVC, stopped in mid-run and started again."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from promptrig.runs.resume import INTERVAL_VARIABLE
from support.checkout import IDENTITY, copy_checkout, shell
from support.engine import backbone
from support.held import STEP, Hold
from support.stages import result
from tracking.support import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stage_project")]

STAGE = "train@qrecc-prompt_vocab-0"
RUN = Path("results/demo/runs/qrecc-prompt_vocab-0")
VARIABLES = {
    INTERVAL_VARIABLE: "0",
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
}


def cut_short(command, hold, cut):
    """All that it printed. Reading to the end also waits for a stage that outlives DVC."""
    environment = {name: value for name, value in os.environ.items() if name != "DVC_ROOT"}
    hold.ask()
    dvc = subprocess.Popen(
        command.split(),
        env=environment | IDENTITY | VARIABLES,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    wait_for(lambda: dvc.poll() is not None or hold.reached(), 600)
    assert dvc.poll() is None, dvc.stdout.read()
    cut(dvc.pid)
    return dvc.communicate(timeout=600)[0]


def test_repro_and_a_temporary_experiment_go_on_from_each_other(project):
    tiny = {"backbone": str(backbone("bart")), "max_new_tokens": 4, "backbone_dropout": True}
    tiny |= {"epochs": 2, "batch_size": 2, "max_source_length": 32, "max_target_length": 16}
    methods = {"methods": ["prompt_vocab"], "transfer_methods": ["prompt_vocab"]}
    copy_checkout(project, overrides={"spc": {"all": tiny}}, **methods)
    repro, experiment = f"dvc repro {STAGE}", f"dvc exp run --temp {STAGE}"
    hold = Hold(project)

    # Only SIGKILL loses the step that it comes in.
    cut_short(experiment, hold, lambda dvc: os.killpg(dvc, signal.SIGKILL))
    said = cut_short(repro, hold, lambda dvc: os.kill(dvc, signal.SIGTERM))
    assert f"resuming after step {STEP - 1}." in said
    assert f"Stopped by SIGTERM after step {2 * STEP - 1}." in said
    said = cut_short(experiment, hold, lambda dvc: os.killpg(dvc, signal.SIGINT))
    assert f"Stopped by SIGINT after step {3 * STEP - 1}." in said and "Traceback" not in said
    assert f"resuming after step {3 * STEP - 1}." in shell(project, repro, **VARIABLES)
    resumed = result(RUN)
    assert not list(Path(".promptrig/checkpoints").iterdir())

    assert "resuming" not in shell(project, f"dvc repro -fs {STAGE}", **VARIABLES)
    assert result(RUN) == resumed
