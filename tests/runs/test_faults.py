"""Each fault gives one message, keeps what was done, and leaves nothing that looks finished."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

from promptrig.errors import DiskFull
from promptrig.files import staged, write_text
from promptrig.models.packed.model import PackedModel
from promptrig.runs import resume
from promptrig.runs.folder import RunFolder
from promptrig.tracking.mirror import mirror_runs
from support import forks
from support.engine import backbone
from support.stages import (
    RECEIPT,
    STEPS,
    at_step,
    checkpoints,
    left_behind,
    long_spec,
    planned,
    raising,
    result,
    run_stage,
    signalled,
    steps_to_finish,
    stop_at,
    uninterrupted,
)
from tracking.support import View, free_port

pytestmark = pytest.mark.usefixtures("stage_project")

COMMIT = "c" * 40


@pytest.fixture
def refused(capsys):
    def check(out, *words):
        capsys.readouterr()
        assert run_stage() == 2
        (error,) = [line for line in capsys.readouterr().err.splitlines() if "Error" in line]
        assert all(word in error for word in words), error
        assert not out.exists() and not RECEIPT.exists() and not list(Path().rglob("*.partial"))

    return check


@contextmanager
def no_file_above(size):
    """Real failures of write(2), as on a full disk, which a test cannot mount."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named_and_spares_the_old_file():
    write_text(path := Path("table.csv"), "old")
    with pytest.raises(DiskFull, match=r"table\.csv: No space left"), staged(path) as draft:
        draft.symlink_to("/dev/full")
        draft.write_text("new")
    assert list(Path().iterdir()) == [path] and path.read_text() == "old"


def test_no_room_for_checkpoints_costs_no_run(every_step, capsys):
    (out,) = planned(long_spec(method="lora", epochs=1), keep_weights=False)
    with no_file_above(20_000):
        assert run_stage() == 0
    assert capsys.readouterr().err.count("continues without this checkpoint") == 1
    assert RunFolder.open(out).record.training.steps == 5 and not left_behind()


def test_no_room_for_the_weights_keeps_the_last_checkpoint(monkeypatch, refused):
    (out,) = planned(long_spec(method="lora"))
    expected = uninterrupted(out)
    stop_at(monkeypatch, 12)
    with no_file_above(10_000):
        refused(out, f"Cannot write {out}", "Make room")
    assert steps_to_finish(monkeypatch) == STEPS - 12
    assert result(out) == expected


def flipped(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


@pytest.mark.parametrize(
    ("damage", "how_many", "steps"),
    [(flipped, 1, 4), (lambda content: content[:-100], 1, 4), (lambda _: b"", 2, 5)],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    damage, how_many, steps, monkeypatch, capsys
):
    (out,) = planned(long_spec(epochs=1))
    expected = uninterrupted(out)
    stop_at(monkeypatch, 1)
    stop_at(monkeypatch, 2)
    for file in checkpoints()[-how_many:]:
        file.write_bytes(damage(file.read_bytes()))
    assert steps_to_finish(monkeypatch) == steps
    assert capsys.readouterr().err.count("is damaged") == how_many
    assert result(out) == expected


def test_a_checkpoint_in_another_run_s_folder_is_not_used(monkeypatch):
    planned(long_spec(epochs=1))
    stop_at(monkeypatch, 4)
    (theirs,) = checkpoints()
    planned(long_spec(epochs=1, seed=1))
    stop_at(monkeypatch, 1)
    (ours,) = set(checkpoints()) - {theirs}
    shutil.copytree(theirs.parent, ours.parent.with_name("checkpoint-2"))
    assert steps_to_finish(monkeypatch) == 4


def test_a_loss_that_is_not_finite_is_a_failed_run(capsys):
    (out,) = planned(long_spec("t5", "finetune", learning_rate=1e30))
    assert run_stage() == 0 and not left_behind()
    assert "Warning: Training diverged: The loss is not finite" in capsys.readouterr().err
    assert "learning_rate" in RunFolder.open(out).record.error


@pytest.mark.parametrize(
    "exhaust",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: bytearray(2**60),
        raising(torch.OutOfMemoryError("CUDA ran dry")),
    ],
)
def test_no_memory_for_training(exhaust, every_step, monkeypatch, refused):
    (out,) = planned(long_spec())
    at_step(monkeypatch, 2, exhaust)
    refused(out, "Memory ran out", "micro_batch_size")
    assert checkpoints()


def test_no_memory_for_generating(monkeypatch, refused):
    (out,) = planned(long_spec(epochs=1))
    monkeypatch.setattr(PackedModel, "search", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    refused(out, "Memory ran out", "num_beams")


def test_another_runtime_error_keeps_its_traceback(monkeypatch):
    planned(long_spec())
    at_step(monkeypatch, 1, lambda: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        run_stage()


@forks.NEEDS_FORK
def test_the_kernel_s_kill_is_explained_by_the_next_attempt(monkeypatch, capsys):
    planned(long_spec(epochs=1))
    with monkeypatch.context() as patch:
        at_step(patch, 1, signalled(signal.SIGKILL))
        assert forks.finish(run_stage) == -signal.SIGKILL
    assert run_stage() == 0
    assert "killed. If memory ran out, lower micro_batch_size" in capsys.readouterr().err


def test_a_killed_process_s_drafts_leave_the_outputs():
    (out,) = planned(long_spec(epochs=1))
    code = "import os, sys, pathlib, promptrig.files as f\n"
    code += "with f.staged_folder(pathlib.Path(sys.argv[1])): os._exit(0)"
    for path in (out, RECEIPT):
        subprocess.run([sys.executable, "-c", code, path], check=True)
    assert len(left_behind()) == 2
    assert run_stage() == 0 and not left_behind()


def test_a_second_command_on_a_stage_is_refused_and_harms_nothing(monkeypatch, capsys):
    (out,) = planned(long_spec(epochs=1))
    expected, second = uninterrupted(out), []
    at_step(monkeypatch, 3, lambda: second.append(run_stage()))
    assert run_stage() == 0 and second == [2]
    assert f"is writing the runs of train@toy (process {os.getpid()}" in capsys.readouterr().err
    assert result(out) == expected


def test_two_experiments_may_train_the_same_run_at_once(project, every_step, monkeypatch):
    (out,) = planned(long_spec(epochs=1))
    copy = shutil.copytree(project, project / "temporary")

    def other_experiment():
        with monkeypatch.context() as patch:
            patch.chdir(copy)
            assert run_stage() == 0
        assert len(checkpoints()) == 2

    taken = at_step(monkeypatch, 3, other_experiment)
    assert run_stage() == 0 and len(taken) == 10
    assert (copy / out / "run.json").exists() and not left_behind()


def test_a_bad_interval_is_refused(monkeypatch, refused):
    monkeypatch.setenv(resume.INTERVAL_VARIABLE, "10min")
    refused(*planned(long_spec()), resume.INTERVAL_VARIABLE)


@pytest.fixture
def hub(tmp_path, monkeypatch, request):
    """An empty cache, and a hub on the loopback that has nothing. Yields what it was asked."""
    status, code = getattr(request, "param", (404, ""))
    asked = []

    class Nothing(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_HEAD, log_message = do_GET, lambda *_: None

    with HTTPServer(("127.0.0.1", 0), Nothing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield asked
        server.shutdown()


def test_a_model_that_cannot_be_fetched(hub, refused):
    (out,) = planned(long_spec(backbone="nobody/absent"))
    refused(out, "Cannot load the model nobody/absent")
    assert hub


def test_a_cached_model_needs_no_network(hub, tmp_path):
    shutil.copytree(backbone("bart"), tmp_path / "hub/models--someone--tiny/snapshots" / COMMIT)
    planned(long_spec(backbone="someone/tiny", backbone_revision=COMMIT, epochs=1))
    assert run_stage() == 0 and not hub


@pytest.mark.parametrize("hub", [(401, "GatedRepo")], indirect=True)
def test_a_gated_model_says_how_to_get_access(hub, refused):
    (out,) = planned(long_spec(backbone="team/closed"))
    refused(out, "team/closed is gated", "huggingface.co/team/closed", "hf auth login")


def cached_chat_model(folder):
    """Its weights are in the cache, and its chat template is not."""
    snapshot = folder / "hub/models--someone--chat/snapshots" / COMMIT
    (shutil.copytree(backbone("llama"), snapshot) / "chat_template.jinja").unlink()
    return planned(long_spec(method="lora", backbone="someone/chat", backbone_revision=COMMIT))


@pytest.mark.parametrize("hub", [(403, "")], indirect=True)
def test_a_chat_template_is_never_dropped_for_want_of_the_hub(hub, refused, tmp_path):
    refused(*cached_chat_model(tmp_path), "The cache lacks chat_template.jinja")


def test_the_hub_is_asked_once_for_a_chat_template_that_it_lacks(hub, tmp_path):
    cached_chat_model(tmp_path)
    assert run_stage() == 0 and hub and all(each.endswith("chat_template.jinja") for each in hub)
    hub.clear()
    assert run_stage() == 0 and not hub


@pytest.mark.slow
def test_a_resumed_stage_stays_one_mlflow_run(project, with_mlflow, every_step, monkeypatch):
    planned(long_spec(epochs=1))
    with monkeypatch.context() as patch:
        at_step(patch, 3, raising(MemoryError()))
        assert run_stage() == 2
    failed = (view := View(project)).only_run()
    assert run_stage() == 0
    run = view.only_run()
    assert (failed.info.status, run.info.status) == ("FAILED", "FINISHED")
    assert run.info.run_id == failed.info.run_id
    assert [step for step, _ in view.curve(run, "cross_entropy")] == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_mlflow_that_is_down_warns_once_and_is_mirrored_later(
    project, with_mlflow, monkeypatch, capsys
):
    outs = planned(long_spec(epochs=1), long_spec(epochs=1, seed=1))
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        assert run_stage() == 0
    assert capsys.readouterr().err.count("Cannot write to MLflow") == 1
    mirror_runs([RunFolder.open(out) for out in outs])
    assert [run.info.status for run in View(project).runs()] == ["FINISHED"] * 2
