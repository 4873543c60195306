import shutil
import subprocess

import pytest

from promptrig.files import write_json, write_text
from promptrig.tracking.rebuild import every_run, mirror_everything
from tracking.support import RUN_FILES, View, environment, finished_run, table_listing

PIPELINE = """
stages:
  train:
    cmd: python3 stage.py ${prompt_length}
    deps:
    - stage.py
    outs:
    - results/demo/runs/qrecc-spc_prompt_vocab-0
    - results/demo/tables/spc_table2.json
    - results/demo/tables/spc_table2.md
    - results/demo/figures/spc_table2.svg
"""
STAGE = """
import os, sys
from promptrig.tracking.mirror import mirror_table
from tracking.support import finished_run, table_listing
runs = [finished_run(".", prompt_length=int(sys.argv[1]))]
listing = table_listing(".", runs)
if os.environ.get("MIRROR"):
    mirror_table(listing, runs)
"""


def shell(folder, script):
    author = {"NAME": "Test", "EMAIL": "test@example.org"}
    git = {f"GIT_{who}_{key}": author[key] for who in ("AUTHOR", "COMMITTER") for key in author}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=environment() | git, check=True)


@pytest.fixture
def pipeline(tmp_path, monkeypatch):
    root = tmp_path / "first"
    write_text(root / "dvc.yaml", PIPELINE)
    write_text(root / "stage.py", STAGE)
    write_text(root / "params.yaml", "prompt_length: 100\n")
    write_text(root / ".gitignore", "/results/\n/mlflow.db\n/mlartifacts/\n/.promptrig/\n")
    remote = (
        "[core]\nremote = near\ncheck_update = false\n['remote \"near\"']\nurl = ../../remote\n"
    )
    write_text(root / ".dvc" / "config", remote)
    write_text(root / ".dvc" / ".gitignore", "/config.local\n/tmp\n/cache\n")
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    shell(root, "git init -q; git config user.name Test; git config user.email test@example.org")
    shell(root, "git add -A; git commit -qm Start")
    monkeypatch.setenv("DVC_ROOT", str(root))
    return root


def assert_whole(view, lengths):
    assert view.lengths() == lengths
    assert len(view.tables()) == len(lengths)
    for run in view.runs():
        assert view.files(run) == RUN_FILES
        assert view.curve(run, "spc_loss") == [(1, 0.5), (2, 0.25)]
    for table in view.tables():
        assert view.files(table) == {"spc_table2.json", "spc_table2.md", "spc_table2.svg"}


def test_runs_are_found_at_any_depth_and_a_damaged_one_stops_no_other(project, view, capsys):
    runs = [
        finished_run(project),
        finished_run(project, seed=1, under="transfers/a/b"),
        finished_run(project, seed=2, under="sweeps/length"),
    ]
    table_listing(project, runs)
    finished_run(project, seed=3, under="runs/.being.1.partial")
    write_text(finished_run(project, seed=4).path / "run.json", "{")
    write_json(finished_run(project, seed=5).path / "run.json", {"format": 2})
    (finished_run(project, seed=6).path / "history.jsonl").unlink()
    write_text(finished_run(project, seed=7).path / "predictions.jsonl", "{")
    mirror_everything()
    assert sorted(run.data.tags["seed"] for run in view.runs()) == ["0", "1", "2"]
    assert len(view.tables()) == 1
    said = capsys.readouterr().err
    assert said.count("Left out") == 4 and "Added 3 runs and 1 tables" in said


@pytest.mark.slow
def test_temporary_and_queued_experiments_log_into_the_main_store(pipeline, empty_database):
    shutil.copy(empty_database, pipeline)
    shell(
        pipeline,
        """export MIRROR=1
        dvc exp run -q --temp -S prompt_length=60
        dvc exp run -q --queue -S prompt_length=80
        dvc exp run -q --run-all""",
    )
    assert_whole(View(pipeline), [60, 80])


@pytest.mark.slow
def test_three_lengths_come_back_here_and_in_a_second_clone(pipeline, monkeypatch, capsys):
    shell(
        pipeline,
        """dvc repro -q
        git add dvc.lock; git commit -qm Run; dvc push -q
        dvc exp run -q -S prompt_length=120
        dvc exp run -q -S prompt_length=60
        git clone -q --bare . ../origin; git remote add origin ../origin
        dvc exp push -q origin --all-commits
        sed -i.old s/60/40/ params.yaml; dvc repro -q
        sed -i.old s/40/20/ params.yaml; dvc repro -q""",
    )
    mirror_everything()
    view = View(pipeline)
    # Only the workspace holds 20, and only the run cache holds 40.
    assert_whole(view, [20, 40, 60, 100, 120])
    assert sorted(run.spec.prompt_length for run in every_run()) == [20, 40, 60, 100, 120]

    for run in view.runs():
        view.client.delete_run(run.info.run_id)
    mirror_everything()
    assert view.lengths() == [20]

    second = pipeline.with_name("second")
    shell(pipeline.parent, "git clone -q origin second")
    monkeypatch.setenv("DVC_ROOT", str(second))
    capsys.readouterr()
    mirror_everything()
    assert "not in DVC's cache" in capsys.readouterr().err
    shell(second, "dvc pull -q; dvc exp pull -q origin --all-commits")
    mirror_everything()
    assert_whole(View(second), [60, 100, 120])
