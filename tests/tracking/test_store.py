import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from promptrig.errors import UserError
from promptrig.tracking import store
from promptrig.tracking.mirror import mirror_runs, mirror_table
from promptrig.tracking.rebuild import mirror_everything
from promptrig.tracking.ui import serve
from tracking.support import View, finished_run, free_port, python, table_listing, wait_for

WRITER = """
from pathlib import Path
import mlflow.store.tracking.sqlalchemy_store  # Beforehand, so that all start together.
from promptrig.tracking.mirror import mirror_runs
from tracking.support import finished_run, wait_for
runs = [finished_run("{writer}", seed=seed) for seed in ({writer}, 9)]
Path("{writer}.ready").touch()
wait_for(Path("go").exists)
mirror_runs(runs)
"""


def predictions(view, run, folder):
    path = view.client.download_artifacts(run.info.run_id, "predictions.jsonl", str(folder))
    return json.loads(Path(path).read_text(encoding="utf-8"))["prediction"]


@pytest.mark.slow
def test_four_first_writers_at_once_leave_one_store_and_one_run_for_each_key(tmp_path):
    writers = [python(WRITER.format(writer=i), tmp_path, stderr=subprocess.PIPE) for i in range(4)]
    wait_for(lambda: len(list(tmp_path.glob("*.ready"))) == 4)
    (tmp_path / "go").touch()
    assert [(writer.communicate()[1], writer.returncode) for writer in writers] == [(b"", 0)] * 4
    runs = View(tmp_path).runs("attributes.status = 'FINISHED'")
    assert sorted(run.data.tags["seed"] for run in runs) == ["0", "1", "2", "3", "9"]


def test_an_interrupted_creation_leaves_no_database(project, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    run = finished_run(project)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mlflow.store.db.utils._upgrade_db", interrupt)
        mirror_runs([run])
    assert not list(project.glob("*mlflow*"))
    mirror_runs([run])
    assert len(View(project).runs()) == 1


def test_a_moved_project_keeps_its_runs_and_their_files(tmp_path, monkeypatch, empty_database):
    before, after = tmp_path / "it's here", tmp_path / "100%25 là #2"
    before.mkdir()
    shutil.copy(empty_database, before)
    monkeypatch.setenv("DVC_ROOT", str(before))
    mirror_runs([finished_run(before)])
    run_id = View(before).only_run().info.run_id
    before.rename(after)
    monkeypatch.setenv("DVC_ROOT", str(after))
    mirror_runs([finished_run(after), finished_run(after, seed=1)])
    view = View(after)
    assert run_id in {run.info.run_id for run in view.runs()}
    assert [predictions(view, run, tmp_path) for run in view.runs()] == ["né", "né"]
    assert not before.exists()


def test_a_relative_database_lies_in_the_project(project, monkeypatch, empty_database):
    for name in ("elsewhere", "stores"):
        (project / name).mkdir()
    shutil.copy(empty_database, project / "stores")
    monkeypatch.chdir(project / "elsewhere")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///stores/mlflow.db")
    mirror_runs([finished_run(project)])
    assert len(View(project / "stores").runs()) == 1
    assert not list((project / "elsewhere").iterdir())


def test_a_server_that_is_down_warns_once_and_shows_no_password(project, monkeypatch, capsys):
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@{address}")
    runs = [finished_run(project)]
    mirror_runs(runs)
    mirror_table(table_listing(project, runs), runs)
    (warning,) = capsys.readouterr().err.splitlines()
    assert address in warning and "promptrig mirror" in warning and "secret" not in warning
    assert not (project / "mlflow.db").exists()
    with pytest.raises(UserError, match="does not answer"):
        mirror_everything()


def test_a_server_that_never_answers_is_given_up(project, monkeypatch, capsys):
    monkeypatch.setattr(store, "PROBE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        mirror_runs([finished_run(project)])
    assert "does not answer" in capsys.readouterr().err


def test_a_file_store_is_refused_with_a_warning(project, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (project / "mlruns").as_uri())
    mirror_runs([finished_run(project)])
    assert "Cannot write to MLflow" in capsys.readouterr().err


def test_a_damaged_database_is_named_and_left_alone(project, capsys):
    (project / "mlflow.db").write_text("not a database, but long enough for a header" * 9)
    mirror_runs([finished_run(project)])
    assert "mlflow.db: file is not a database" in capsys.readouterr().err
    assert (project / "mlflow.db").read_text().startswith("not a database")


def test_a_port_in_use_is_a_user_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="PORT="):
        serve(taken.getsockname()[1])
