"""What runs, in which order and with what, held against the stages' own traces and DVC itself."""

import os
import shutil

import pytest
from dvc.repo import Repo

from promptrig.scheduler import resources
from scheduler.toys import make, run, stage, trace, training, wait_for


def dvc_repro(folder):
    with Repo(str(folder)) as repo:
        return [each.name for each in repo.reproduce()]


def diamond(folder):
    stages = {"a": stage("a", "in"), "b": stage("b", "a.out"), "c": stage("c", "a.out")}
    return make(folder, **stages, d=stage("d", "b.out", "c.out"))


def test_it_leaves_the_lock_file_of_dvc_repro(project, monkeypatch, tmp_path_factory):
    assert diamond(project) and run("--jobs", "1") == 0
    assert dvc_repro(project) == []
    monkeypatch.chdir(theirs := diamond(tmp_path_factory.mktemp("theirs")))
    dvc_repro(theirs)
    assert (project / "dvc.lock").read_text() == (theirs / "dvc.lock").read_text()


def test_stages_run_at_once_and_no_more_than_asked(project):
    # a and b can end only together, and c fails if it starts before one of them has.
    a = stage("a", first=f"touch a.began; {wait_for('b.began')}; touch ended")
    b = stage("b", first=f"touch b.began; {wait_for('a.began')}; sleep 0.3; touch ended")
    make(project, a=a, b=b, c=stage("c", first="test -e ended"))
    assert run("--jobs", "2") == 0


def test_targets_go_in_order_and_a_table_as_soon_as_it_can(project, capfd):
    table = {"cmd": "mkdir tables; echo t >> trace; echo Cells | tee tables/t.md"}
    group = {"foreach": ["x", "y"], "do": stage("${item}", "in")}
    others = {"a": stage("a", "in"), "b": stage("b", "in"), "unasked": stage("unasked")}
    make(project, **others, group=group, t=table | {"deps": ["b.out"], "outs": ["tables/t.md"]})
    assert run("b", "group", "a", "t", "--jobs", "1") == 0
    assert trace(project) == ["b", "t", "x", "y", "a"]
    assert capfd.readouterr().out.split() == ["Cells"]


def test_a_failure_stops_only_what_needs_it_and_is_all_that_is_left(project, capfd):
    bad = stage("bad", "in", first="(test -e mended || ! echo 'Error: [red]No.' >&2)")
    silent = {"cmd": "test ! -e mended || touch never", "outs": ["never"]}
    make(project, bad=bad, after=stage("after", "bad.out"), silent=silent, good=stage("good"))
    assert run("--jobs", "1") == 1
    said = capfd.readouterr().err
    assert "Error: [red]No." in said and f"did not write {project}/never" in said
    assert "1 done, 2 failed, 1 skipped" in said
    assert "No." in (project / ".promptrig/logs/bad.log").read_text()
    (project / "mended").touch()
    assert run("--jobs", "1") == 0
    assert trace(project) == ["bad", "good", "bad", "after"]


def test_going_back_is_foretold_and_restored_from_the_run_cache(project, capfd):
    make(project, a=stage("a", "in"), b=stage("b", "a.out"))
    for text in ("one\n", "two\n"):
        (project / "in").write_text(text)
        assert run("--jobs", "1") == 0
    (project / "in").write_text("one\n")
    assert run("--dry") == 0
    assert capfd.readouterr().out.count("the cache restores it") == 2
    assert (project / "b.out").read_text() == "two\na\nb\n"
    assert run("--jobs", "1") == 0
    assert (project / "b.out").read_text() == "one\na\nb\n"
    assert trace(project) == ["a", "b"] * 2 and dvc_repro(project) == []


def test_a_frozen_stage_keeps_its_output(project):
    make(project, a=stage("a", "in"), b=stage("b", "a.out"))
    run("--jobs", "1")
    make(project, a=stage("a", "in"), b=stage("b", "a.out", frozen=True), c=stage("c", "b.out"))
    (project / "in").write_text("two\n")
    assert run("c", "--jobs", "1") == 0
    assert trace(project) == ["a", "b", "c"]


def test_a_stage_whose_input_changes_under_it_is_not_recorded(project, capfd):
    make(project, a=stage("a", "in", first="echo more >> in"))
    assert run("--jobs", "1") == 1
    assert "inputs changed" in capfd.readouterr().err and dvc_repro(project) == ["a"]


@pytest.mark.parametrize(
    ("theirs", "flags", "expected"), [(None, [], "4"), ("3", [], "3"), ("3", ["--threads=5"], "5")]
)
def test_a_stage_gets_dvc_s_variables_and_its_threads(
    project, monkeypatch, theirs, flags, expected
):
    monkeypatch.setattr(resources, "cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", theirs or "")
    monkeypatch.delenv("DVC_ROOT")
    make(project, a=stage("a", first="echo $OMP_NUM_THREADS $DVC_STAGE $DVC_ROOT > seen"))
    monkeypatch.chdir(project / ".dvc")
    assert run("--jobs", "2", *flags) == 0
    assert (project / "seen").read_text().split() == [expected, "a", str(project)]


def test_each_training_has_gpus_of_its_own_and_a_light_stage_none(project, monkeypatch, capfd):
    monkeypatch.setattr(resources, "probe_gpus", lambda: resources.GpuProbe(3))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    note = "echo $CUDA_VISIBLE_DEVICES > $DVC_STAGE.gpus"
    stages = {
        name: training(project, name, first=f"{note}; {wait_for('light.out')}") for name in "ab"
    }
    stages |= {
        name: training(project, name, n, first=note) for name, n in (("two", 2), ("three", 3))
    }
    make(project, **stages, light=stage("light", first=note))
    assert run("--devices", "0,2") == 1
    seen = {path.stem: path.read_text().strip() for path in project.glob("*.gpus")}
    assert seen == {"a": "4", "b": "6", "two": "4,6", "light": ""}
    assert "devices_per_run is 3, and --devices names 2" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tabel --jobs 1", "Did you mean table?"),
        ("", "Give one of"),
        ("--jobs 1 --slurm", "Give one of"),
        ("--devices 0,0", "twice"),
        ("--devices cuda:0", "such as 0,1"),
        ("--devices 2", "the last here is 1"),
        ("--slurm", "needs sbatch"),
    ],
)
def test_a_mistake_gets_one_message_and_runs_nothing(
    project, monkeypatch, capfd, arguments, message
):
    monkeypatch.setattr(resources, "probe_gpus", lambda: resources.GpuProbe(2))
    monkeypatch.setenv("PATH", os.devnull)
    make(project, table=stage("table"))
    assert run(*arguments.split()) == 2
    [line] = capfd.readouterr().err.splitlines()
    assert message in line and not trace(project)


def test_a_folder_that_is_no_project_or_a_broken_one(project, capfd):
    make(project, a={"command": "true"})
    assert run("--dry") == 2 and "dvc.yaml" in capfd.readouterr().err
    shutil.rmtree(project / ".dvc")
    assert run("--dry") == 2 and "promptrig init" in capfd.readouterr().err
