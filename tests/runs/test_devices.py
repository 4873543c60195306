"""One run in several processes, against the same run in one."""

import os
import re
import shutil
import signal
from collections import Counter
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from promptrig.models.packed.model import PackedModel
from promptrig.plan.build import draw_up
from promptrig.runs import runner
from promptrig.runs.folder import RunFolder
from promptrig.training import distributed
from support import forks
from support.checkout import ROOT, set_params
from support.engine import assert_close
from support.stages import (
    RECEIPT,
    at_step,
    checkpoints,
    delete_outputs,
    left_behind,
    long_spec,
    planned,
    raising,
    result,
    run_stage,
    signalled,
)
from tracking.support import wait_for

pytestmark = pytest.mark.usefixtures("stage_project")

# Sums are taken in another order, in fp32.
TOLERANCE = 1e-4


def forking(test):
    return pytest.mark.slow(forks.NEEDS_FORK(test))


def noting(monkeypatch, owner, name, describe):
    """Have every process write down its calls. Returns what reads them."""
    original, file = getattr(owner, name), Path(f"{name}.calls")

    def noted(*arguments):
        with file.open("a") as stream:
            stream.write("".join(f"{line}\n" for line in describe(*arguments)))
        return original(*arguments)

    monkeypatch.setattr(owner, name, noted)
    return lambda: file.read_text().splitlines()


@forking
@pytest.mark.parametrize(
    ("count", "settings"),
    [
        (2, {"kind": "t5", "method": "prompt_encoder"}),
        (2, {"method": "prefix_decoder", "spc": True, "batch_size": 5, "micro_batch_size": 2}),
        (3, {"method": "lora", "spc": True, "num_beams": 2, "gradient_checkpointing": True}),
    ],
)
def test_several_processes_give_one_process_s_run(count, settings, monkeypatch):
    """17 training, 5 validation and 7 test examples. The last batch of four has one."""
    settings |= {"backbone_dropout": False, "epochs": 2, "learning_rate": 0.002}
    (out,) = planned(long_spec(**settings))
    assert run_stage() == 0
    alone = RunFolder.open(out.rename("alone"))
    planned(long_spec(**settings, devices_per_run=count))
    searched = noting(monkeypatch, PackedModel, "search", lambda _, rows, __: map(bytes, rows))
    writers = noting(monkeypatch, runner, "staged_folder", lambda *_: [distributed.rank()])
    assert forks.finish(run_stage) == 0, forks.LOG.read_text()
    together = RunFolder.open(out)
    assert together.history() == [pytest.approx(row, rel=TOLERANCE) for row in alone.history()]
    weights = (load_file(run.path / "weights.safetensors") for run in (together, alone))
    assert_close(*weights, TOLERANCE)
    assert together.predictions() == alone.predictions()
    assert len({row["prediction"] for row in alone.predictions()}) > 1
    assert together.record.data == alone.record.data
    # The first five test examples are the validation set too, and the untuned model answers all.
    assert sorted(Counter(searched()).values()) == [2] * 2 + [3] * 5
    assert writers() == ["0"] and forks.LOG.read_text().count("Truncated") == 1


@forking
def test_three_processes_resume_bit_for_bit(monkeypatch):
    (out,) = planned(long_spec(method="finetune", learning_rate=0.003, epochs=2, devices_per_run=3))
    assert forks.finish(run_stage) == 0
    expected = result(out)
    delete_outputs()
    with monkeypatch.context() as patch:
        # To every process, as Slurm does.
        at_step(patch, 3, lambda: distributed.is_writer() and os.killpg(0, signal.SIGTERM))
        assert forks.finish(run_stage) == 143
    assert forks.LOG.read_text().startswith("Stopped by SIGTERM after step 3.")
    assert forks.finish(run_stage) == 0
    assert "resuming after step 3" in forks.LOG.read_text()
    assert result(out) == expected and not left_behind()


@forking
@pytest.mark.parametrize(
    ("rank", "fault", "status", "message"),
    [
        (1, signalled(signal.SIGKILL), 2, "processes was killed"),
        (0, signalled(signal.SIGKILL), 2, "processes was killed"),
        (1, raising(MemoryError()), 2, "Memory ran out while training"),
        (1, lambda: 1 / 0, 1, "ZeroDivisionError"),
        (0, lambda: os.kill(os.getppid(), signal.SIGTERM), 143, "Stopped by SIGTERM after step"),
        (0, lambda: os.kill(os.getppid(), signal.SIGKILL), -9, None),
    ],
)
def test_the_end_of_one_process_ends_all(rank, fault, status, message, every_step, monkeypatch):
    (out,) = planned(long_spec(epochs=10_000, devices_per_run=2))
    workers = noting(monkeypatch, runner, "tune_process", lambda _: [os.getpid()])
    at_step(monkeypatch, 3, lambda: distributed.rank() == rank and fault())
    assert forks.finish(run_stage) == status
    assert len(set(workers())) == 2
    wait_for(lambda: not any(map(is_running, map(int, workers()))))
    log = forks.LOG.read_text()
    # A parent that is killed can say nothing, and its workers must leave without an error.
    assert message in log if message else not re.search("Error|Traceback|Stopped", log)
    assert checkpoints() and not out.exists() and not RECEIPT.exists()


def is_running(process):
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@forking
def test_the_processes_listen_on_the_loopback_alone(monkeypatch):
    def addresses(_):
        return [each.laddr.ip for each in psutil.Process().net_connections() if not each.raddr]

    planned(long_spec(epochs=1, devices_per_run=2))
    listening = noting(monkeypatch, runner, "tune_process", addresses)
    assert forks.finish(run_stage) == 0
    assert listening() and set(listening()) <= {"127.0.0.1", "::1"}


def test_too_few_gpus_are_refused(monkeypatch, capsys):
    (out,) = planned(long_spec(devices_per_run=8))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert run_stage() == 2 and not out.exists()
    assert "devices_per_run is 8, and only 2" in capsys.readouterr().err


def test_the_top_level_key_reaches_every_run_that_trains_unless_overridden(project):
    shutil.copy(ROOT / "tests/support/default_params.yaml", "params.yaml")
    set_params(project, devices_per_run=8, overrides={"xsum": {"all": {"devices_per_run": 2}}})
    for spec in (job.spec for job in draw_up(Path("params.yaml")).jobs):
        expected = 2 if (spec.source_task or spec.task) == "xsum" else 8
        assert spec.devices_per_run == (1 if spec.family == "untuned" else expected), spec.name
