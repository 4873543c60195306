"""What DVC cannot read: its own files after a signal, and keys of params.yaml."""

import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo

from promptrig.cli.main import main
from promptrig.config.validate import edit_params
from promptrig.plan.pipeline import pipeline_text
from scheduler.toys import make, run, stage, trace
from support.checkout import ROOT, shell

LOCK = Path("dvc.lock")
CUTS = {
    "empty": lambda text: "",
    "in a key": lambda text: text[: text.rindex("outs:") + 2],
    "in a hash": lambda text: text[: text.rindex("md5: ") + 12],
}


def check():
    with pytest.raises(SystemExit) as ending:
        main(["check"])
    return ending.value.code


@pytest.fixture
def built(project):
    make(project, a=stage("a", "in"), b=stage("b", "a.out"))
    with Repo(".") as repo:
        repo.reproduce("b")
    return project


@pytest.mark.parametrize("cut", CUTS)
def test_a_cut_off_lock_file_costs_no_stage(cut, built, capsys):
    whole = LOCK.read_text()
    LOCK.write_text(damaged := CUTS[cut](whole))
    Path(".dvc/tmp/rwlock").write_text("")
    assert run("--jobs", "1") == 0
    assert LOCK.read_text() == whole and trace(built) == ["a", "b"]
    assert "dvc.lock was incomplete" in capsys.readouterr().err
    assert Path(".promptrig/dvc.lock.damaged").read_text() == damaged


def test_a_clone_without_a_run_cache_gets_its_committed_lock_file_back(built):
    shell(built, "git init -q && git add dvc.lock && git commit -qm results")
    shutil.rmtree(".dvc/cache/runs")
    LOCK.write_text("")
    assert check() == 0
    with Repo(".") as repo:
        assert repo.status() == {}


def test_a_whole_lock_file_and_a_merge_conflict_are_left_alone(built, capsys):
    whole = LOCK.read_text()
    assert check() == 0 and LOCK.read_text() == whole
    LOCK.write_text(conflict := f"<<<<<<< HEAD\n{whole}=======\n>>>>>>> theirs\n")
    assert check() == 2 and LOCK.read_text() == conflict
    assert "merge conflict" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("seeds", 3, "seeds: should be a valid list, not 3."),
        ("seeds", ..., "seeds: this key is needed"),
        ("own_methods", "lora", "own_methods: should be a valid list, not 'lora'."),
        ("own_tasks", None, "own_tasks: should be keys and their values"),
        ("profile", ["own"], "profile: should be"),
    ],
)
def test_a_key_that_dvc_fails_on_is_named(key, value, message, project, capsys):
    make(project)
    shutil.copy(ROOT / "pipeline/promptrig/workspace/params.yaml", project)
    (project / "dvc.yaml").write_text(pipeline_text(papers=False))
    with edit_params(Path("params.yaml")) as params:
        params["own_tasks"] = {"mine": {"file": "in", "source": "a", "target": "b"}}
        params[key] = value
        if value is ...:
            del params[key]
    for command in (check, lambda: run("--jobs", "1")):
        assert command() == 2
        assert f"params.yaml has a mistake:\n  {message}" in capsys.readouterr().err
