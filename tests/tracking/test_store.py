import json
import shutil
import socket
import sqlite3
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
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


def overwritten(database):
    database.write_text("not a database, but long enough for a header" * 9)


def with_a_bad_page(database):
    with closing(sqlite3.connect(database)) as store:
        (page,) = store.execute("SELECT rootpage FROM sqlite_master WHERE name='tags'").fetchone()
        (size,) = store.execute("PRAGMA page_size").fetchone()
    with database.open("r+b") as stream:
        stream.seek((page - 1) * size)
        stream.write(b"\xff" * size)


@pytest.mark.parametrize("found_by", ["a stage", "mirror"])
@pytest.mark.parametrize("damage", [overwritten, with_a_bad_page])
def test_a_damaged_database_is_set_aside_and_rebuilt(
    project, view, empty_database, monkeypatch, capsys, damage, found_by
):
    # MLflow's migrations are slow, and have their own tests.
    monkeypatch.setattr(store.LocalStore, "_create", lambda _: shutil.copy(empty_database, project))
    mirror_runs([finished_run(project)])
    damage(project / "mlflow.db")
    damaged, later = (project / "mlflow.db").read_bytes(), finished_run(project, seed=1)
    if found_by == "a stage":
        mirror_runs([later])
    mirror_everything()
    (aside,) = project.glob("mlflow.db.damaged-*")
    assert aside.read_bytes() == damaged
    assert capsys.readouterr().err.count(f"was damaged, and is now {aside.name}") == 1
    assert sorted(run.data.tags["seed"] for run in view.runs()) == ["0", "1"]


def test_a_file_of_another_name_is_never_set_aside(project, monkeypatch, capsys):
    overwritten(project / "notes.txt")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///notes.txt")
    mirror_runs([finished_run(project)])
    assert "notes.txt: file is not a database" in capsys.readouterr().err
    assert (project / "notes.txt").read_text().startswith("not a database")


def test_a_server_whose_api_hangs_is_waited_for_once(project, monkeypatch, capsys):
    calls, released = [], threading.Event()

    class Hanging(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/health":
                calls.append(self.path)
                released.wait()
                return
            self.send_response_only(200)
            self.end_headers()

    monkeypatch.setattr(store, "PROBE_SECONDS", 0.5)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hanging) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        try:
            for seed in range(3):
                # Each stage is a process of its own, and warns for itself.
                store._warned_stores.cache_clear()
                mirror_runs([finished_run(project, seed=seed)])
            assert wait_for(lambda: len(calls)) == 1
            assert capsys.readouterr().err.count("`promptrig mirror` adds them later") == 3
            with pytest.raises(UserError, match="does not answer"):
                mirror_everything()
            monkeypatch.setattr(store, "PAUSE_SECONDS", 0)
            mirror_runs([finished_run(project)])
            wait_for(lambda: len(calls) == 3)
        finally:
            released.set()
            server.shutdown()


FULL_DISK = """
import os, resource
from promptrig.tracking.mirror import mirror_runs
from tracking.support import finished_run
history = [{"step": step, "cross_entropy": 1.0} for step in range(2000)]
run = finished_run(".", history)
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("mlflow.db"), -1))
mirror_runs([run])
"""


@pytest.mark.slow
def test_a_full_disk_is_one_warning_and_the_run_is_added_later(project, view):
    writer = python(FULL_DISK, project, stderr=subprocess.PIPE, text=True)
    (warning,) = writer.communicate()[1].splitlines()
    assert writer.returncode == 0 and warning.startswith("Warning: Cannot write to MLflow")
    assert "disk" in warning and not list(project.glob("*damaged*"))
    mirror_everything()
    assert len(view.curve(view.only_run(), "cross_entropy")) == 2000


def test_a_port_in_use_is_a_user_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="PORT="):
        serve(taken.getsockname()[1])
