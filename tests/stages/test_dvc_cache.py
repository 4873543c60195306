"""A forced edit of a result, under DVC itself."""

import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo

from promptrig.stages import dvc_cache, launch
from scheduler.toys import make, trace

RUN, TABLE = Path("results/own/runs/a/predictions.jsonl"), Path("results/own/table.csv")
TRAIN = f"echo train >> trace; mkdir -p {RUN.parent}; cp in {RUN}"


@pytest.fixture(params=["", "dir = ../elsewhere\n"], ids=["own cache", "shared cache"])
def built(project, request):
    make(
        project,
        train={"cmd": TRAIN, "deps": ["in"], "outs": [str(RUN.parent)]},
        table={
            "cmd": f"echo table >> trace; sed s/^/score:/ {RUN} > {TABLE}",
            "deps": [str(RUN.parent)],
            "outs": [str(TABLE)],
        },
    )
    with Path(".dvc/config").open("a") as config:
        config.write(f"[cache]\ntype = hardlink\n{request.param}")
    Path("params.yaml").write_text("profile: own\n")
    repro()
    return project


def repro():
    assert launch.run(["plan_own"]) == 0
    with Repo(".") as repo:
        repo.reproduce("table")


def force(path, text):
    """As `:w!` does in Vim."""
    path.chmod(0o644)
    path.write_text(text)
    path.chmod(0o444)


@pytest.mark.parametrize(("path", "stage"), [(RUN, "train"), (TABLE, "table")])
def test_an_edit_never_comes_back(path, stage, built, capsys):
    assert launch.run(["plan_own"]) == 0
    force(path, "edited\n")
    shutil.rmtree("results")
    repro()
    assert (RUN.read_text(), TABLE.read_text()) == ("one\n", "score:one\n")
    assert trace(built) == ["train", "table", stage]
    assert capsys.readouterr().err.count(f"Warning: {path} was edited") == 1


@pytest.mark.parametrize("built", [""], indirect=True)
def test_an_edit_in_an_earlier_experiment_does_not_come_back(built):
    force(RUN, "edited\n")
    Path("in").write_text("two\n")
    with Repo(".") as repo:
        repo.reproduce("table")
    Path("in").write_text("one\n")
    repro()
    assert RUN.read_text() == "one\n"


@pytest.mark.parametrize("built", [""], indirect=True)
def test_intact_results_are_kept_and_read_only_once(built, monkeypatch):
    repro()
    monkeypatch.delattr(dvc_cache, "file_hash")
    shutil.rmtree("results")
    repro()
    assert TABLE.read_text() == "score:one\n" and trace(built) == ["train", "table"]
