"""`promptrig train`, outside any project."""

import csv
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from promptrig.cli.main import main
from promptrig.runs.folder import RunFolder
from support.engine import backbone
from support.stages import PAIRS, at_step, result, signalled

pytestmark = pytest.mark.usefixtures("stage_project")


@pytest.fixture
def arguments(monkeypatch):
    monkeypatch.delenv("DVC_ROOT")
    with Path("data.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("q", "a"), *PAIRS])
    words = "train data.csv --source q --target a --method spc_lora --epochs 2 --batch-size 4"
    words += " --max-target-length 8 --precision fp32 --backbone-dropout --out run --model"
    return [*words.split(), str(backbone("bart"))]


@pytest.fixture
def train(arguments):
    def call(*flags):
        with pytest.raises(SystemExit) as stop:
            main([*arguments, *flags])
        return stop.value.code

    return call


def names():
    return {path.name for path in Path().iterdir()}


def test_the_same_command_goes_on_and_leaves_only_its_run(train, monkeypatch, capsys):
    assert train() == 0
    expected, steps = result(Path("run")), RunFolder.open(Path("run")).record.training.steps
    taken = at_step(monkeypatch, 3, signalled(signal.SIGINT))
    assert train() == 130
    assert "Stopped by SIGINT after step 3" in capsys.readouterr().err
    assert result(Path("run")) == expected
    assert train() == 0 and len(taken) == steps
    assert result(Path("run")) == expected
    assert names() == {"data.csv", "run"}


def test_other_flags_discard_an_unfinished_run_only_on_request(train, monkeypatch, capsys):
    at_step(monkeypatch, 3, signalled(signal.SIGTERM))
    assert train() == 143
    assert train("--seed", "1") == 2
    assert train("--seed", "1", "--overwrite") == 0
    said = capsys.readouterr().err
    assert "starts afresh" in said and "resuming" not in said
    assert names() == {"data.csv", "run"}


def test_a_second_command_on_the_folder_is_refused(train, monkeypatch, capsys):
    second = []
    at_step(monkeypatch, 2, lambda: second.append(train("--seed", "1")))
    assert train() == 0 and second == [2]
    assert "Error: Another command is writing" in capsys.readouterr().err
    assert RunFolder.open(Path("run")).spec.seed == 0


def test_files_that_come_into_the_folder_in_mid_run_cost_neither_them_nor_the_run(
    train, monkeypatch, capsys
):
    notes = Path("run/notes.txt")
    at_step(monkeypatch, 2, lambda: (notes.parent.mkdir(), notes.write_text("mine")))
    assert train() == 2 and notes.read_text() == "mine"
    place = capsys.readouterr().err.strip().rpartition("The finished run is in ")[2]
    assert RunFolder.open(Path(place.removesuffix("."))).predictions()


@pytest.mark.slow
def test_two_devices_from_the_command_line(arguments, train):
    """In processes that start as a user's do, where the other tests fork."""
    arguments.remove("--backbone-dropout")
    assert train("--no-backbone-dropout") == 0
    Path("run").rename("alone")
    flags = ["--no-backbone-dropout", "--devices-per-run", "2"]
    command = [sys.executable, "-m", "promptrig", *arguments, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    # A tiny model earns our own warnings of failed training, but none may come from a library.
    others = [line for line in done.stderr.splitlines() if not line.startswith("Warning: ")]
    assert not [line for line in others if "arn" in line]
    alone, together = (RunFolder.open(Path(name)) for name in ("alone", "run"))
    assert together.spec.devices_per_run == 2
    assert together.history() == [pytest.approx(row, rel=1e-4) for row in alone.history()]
