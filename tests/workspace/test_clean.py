"""`promptrig clean`, on what real stages leave behind."""

import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from promptrig.cli.main import main
from promptrig.files import scratch_folder, staged_folder, write_text
from promptrig.plan.build import draw_up
from promptrig.runs.workdir import EXPERIMENT_VARIABLE
from support.checkout import ROOT, set_params
from support.engine import backbone, prepare
from support.stages import PAIRS, at_step, checkpoints, run_stage, stop_at

pytestmark = pytest.mark.usefixtures("stage_project")

DATA = Path("results/demo/data/qrecc")
DRAFT = "import os, sys, pathlib, promptrig.files as f\n"
DRAFT += "with f.staged_folder(pathlib.Path(sys.argv[1])): os._exit(0)"
KILLED_TRAIN = """
import signal, promptrig.cli.main as cli, promptrig.cli.standalone as train
train.workdir = lambda _: signal.raise_signal(signal.SIGKILL)
cli.main()
"""


@pytest.fixture(autouse=True)
def temporary(stage, tmp_path_factory, monkeypatch):
    """The machine's own temporary folder is not for a test to clean. The model stays there."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(autouse=True)
def stage(project):
    shutil.copy(ROOT / "tests/support/default_params.yaml", "params.yaml")
    tiny = {"backbone": str(backbone("bart")), "max_new_tokens": 2, "epochs": 2, "batch_size": 9}
    methods = {"methods": ["prompt_vocab"], "transfer_methods": ["prompt_vocab"]}
    set_params(project, overrides={"spc": {"all": tiny | {"backbone_dropout": False}}}, **methods)
    planned = draw_up(Path("params.yaml")).stages["train@qrecc-prompt_vocab-0"]
    write_text(Path("stage.json"), planned.model_dump_json())
    prepare(DATA, PAIRS, PAIRS[:2], PAIRS[:2])


@pytest.fixture
def clean(capsys):
    def call(*flags):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(["clean", *flags])
        assert stop.value.code == 0
        return capsys.readouterr().out

    return call


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


CHANGES = {
    "settings": lambda _: set_params(Path(), prompt_length=3),
    "data": lambda _: prepare(DATA, PAIRS[1:], PAIRS[:2]),
    "code": lambda patch: patch.setattr("promptrig.fingerprint.fingerprint", lambda _: "edited"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_checkpoint_goes_once_nothing_can_use_it(change, clean, monkeypatch):
    stop_at(monkeypatch, 1)
    assert "can resume" in clean("--yes") and checkpoints()
    CHANGES[change](monkeypatch)
    before = files()
    assert f"its {change} changed" in clean() and files() == before
    clean("--yes")
    assert files() == {
        path: data for path, data in before.items() if ".promptrig" not in path.parts
    }


@pytest.mark.parametrize("owner", ["profile", "experiment", "unreadable params"])
def test_what_another_profile_or_an_experiment_can_use_stays(owner, clean, monkeypatch):
    if owner == "experiment":
        monkeypatch.setenv(EXPERIMENT_VARIABLE, "0" * 40)
    stop_at(monkeypatch, 1)
    others = {"profile": {"profile": "small"}, "unreadable params": {"epochs": "many"}}
    set_params(Path(), prompt_length=3, **others.get(owner, {}))
    assert "can resume" in clean("--yes") and checkpoints()


def test_a_running_stage_keeps_its_files_and_a_finished_one_its_results(
    clean, every_step, monkeypatch
):
    def meanwhile():
        set_params(Path(), prompt_length=3)
        before = files()
        assert "remove" not in clean("--yes") and files() == before and checkpoints()

    taken = at_step(monkeypatch, 2, meanwhile)
    assert run_stage() == 0 and len(taken) == 4
    before = files()
    clean("--yes")
    assert {path.parent.name for path in before.keys() - files().keys()} == {"encoder_cache"}


def test_only_a_dead_process_s_drafts_go(clean):
    subprocess.run([sys.executable, "-c", DRAFT, "results/demo/runs/dead"], check=True)
    (dead,) = Path("results").rglob("*.partial")
    fresh, old = (Path(f"results/.{name}.new-1@another-node.partial") for name in "ab")
    fresh.touch()
    old.touch()
    os.utime(old, (0, 0))
    with staged_folder(Path("results/demo/runs/alive")) as alive:
        clean("--yes")
        assert [path.exists() for path in (dead, old, fresh, alive)] == [False, False, True, True]


@pytest.mark.parametrize(("answer", "stays"), [("y\n", False), ("\n", True)])
def test_a_terminal_is_asked(answer, stays, clean, monkeypatch):
    write_text(cached := Path(".promptrig/encoder_cache/a.safetensors"), "states")
    write_text(download := Path(".promptrig/downloads/corpus.zip"), "needed offline")
    monkeypatch.setattr(sys, "stdin", terminal := io.StringIO(answer))
    terminal.isatty = lambda: True
    assert clean().startswith("remove\t6 bytes\t.promptrig/encoder_cache")
    assert cached.exists() == stays and download.exists()


@pytest.mark.parametrize("in_project", [True, False])
def test_the_data_of_a_killed_train_goes_and_no_other_temporary_file(in_project, clean, temporary):
    if not in_project:
        Path("params.yaml").unlink()
    Path("data.csv").write_text("q,a\n" + "".join(f"who {i}?,it is {i}\n" for i in range(20)))
    words = (
        f"train data.csv --source q --target a --method lora --out run --model {backbone('bart')}"
    )
    killed = subprocess.run([sys.executable, "-c", KILLED_TRAIN, *words.split()])
    assert killed.returncode == -signal.SIGKILL
    (left,) = temporary.iterdir()
    assert (left / "data/train.jsonl").exists()
    (theirs := temporary / "promptrig-checkout").mkdir()
    with scratch_folder() as alive:
        assert str(left) in clean("--yes")
        assert set(temporary.iterdir()) == {theirs, alive}


def test_an_unfinished_mlflow_store_goes_unless_it_is_being_made(clean):
    write_text(Path(tempfile.mkdtemp(prefix=".mlflow-", dir="."), "mlflow.db"), "half")
    write_text(Path(".mlflow-notes/plan.txt"), "mine")
    with FileLock(".promptrig/mlflow.lock"):
        clean("--yes")
        assert len(list(Path().glob(".mlflow-*"))) == 2
    clean("--yes")
    assert list(Path().glob(".mlflow-*")) == [Path(".mlflow-notes")]
