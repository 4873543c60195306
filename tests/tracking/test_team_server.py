"""A team's MLflow server: on PostgreSQL, with logins, and on the loopback interface."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import requests

from promptrig.tracking.mirror import mirror_runs, mirror_searches, mirror_table
from promptrig.tracking.rebuild import mirror_everything
from support.requirements import require
from tracking.support import (
    View,
    environment,
    finished_run,
    finished_search,
    free_port,
    listening,
    table_listing,
    wait_for,
)

pytestmark = pytest.mark.slow

PASSWORDS = {name: f"a long password of {name}" for name in ("admin", "one", "two")}
AUTH = """\
[mlflow]
default_permission = READ
database_uri = {database}
admin_username = admin
admin_password = {password}
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
auth_cache_ttl_seconds = 600
"""


@pytest.fixture(scope="module")
def database():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    require(found, "PostgreSQL")
    programs, port = Path(found).resolve().parent, free_port()
    # PostgreSQL refuses to run as root, and its user cannot enter pytest's own folders.
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.getuid())

        def call(program, *arguments):
            subprocess.run(
                [programs / program, "-D", folder, *arguments],
                user=user,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        call(
            "initdb",
            "--auth=trust",
            "--username=mlflow",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )
        call("pg_ctl", "start", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    (folder / "auth.ini").write_text(AUTH.format(database=database, password=PASSWORDS["admin"]))
    variables = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "for this test",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    options = f"--app-name basic-auth --host 127.0.0.1 --port {port} --workers 1"
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--backend-store-uri",
        database,
        *options.split(),
    ]
    process = subprocess.Popen(
        command, cwd=folder, env=environment() | variables, start_new_session=True
    )
    try:
        wait_for(lambda: process.poll() is not None or listening(port))
        address = f"http://127.0.0.1:{port}"
        for name in ("one", "two"):
            as_admin(address, "2.0/mlflow/users/create", username=name, password=PASSWORDS[name])
        yield address
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def as_admin(server, path, **body):
    (session := requests.Session()).trust_env = False
    answer = session.post(
        f"{server}/api/{path}", json=body, auth=("admin", PASSWORDS["admin"]), timeout=60
    )
    assert answer.ok, answer.text


@pytest.fixture
def log_in(server, project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)

    def become(name):
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", name)
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORDS[name])
        return View(uri=server)

    return become


def test_two_users_mirror_one_project_and_read_each_other_s_runs(log_in, project, capsys):
    for name in ("one", "two"):
        view = log_in(name)
        mirror_searches([finished_search()])
        for started in (1000, 2000):
            runs = [finished_run(project, started=started, learning_rate=0.3)]
            mirror_table(table_listing(project, runs), runs)
        mirror_everything()
    assert "Warning" not in capsys.readouterr().err
    for name in ("one", "two"):
        runs = view.runs(experiment=f"promptrig-{name}-{project.name}")
        assert sorted(run.data.tags["kind"] for run in runs) == ["main", "search", "trial", "trial"]
        assert [run.data.metrics["score"] for run in runs if "score" in run.data.metrics] == [41.5]


def test_in_a_shared_experiment_nobody_touches_another_s_runs(
    log_in, server, project, monkeypatch, capsys
):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
    view = log_in("one")
    mirror_runs([finished_run(project)])
    (theirs,) = view.runs(experiment="team")
    grant = {
        "resource_type": "experiment",
        "resource_id": theirs.info.experiment_id,
        "permission": "EDIT",
    }
    as_admin(server, "3.0/mlflow/users/permissions/grant", username="two", **grant)
    view = log_in("two")
    for started in (2000, 3000):
        mirror_runs([finished_run(project, started=started)])
    assert "Warning" not in capsys.readouterr().err
    kept = view.runs(f"tags.key = '{theirs.data.tags['key']}'", "team")
    assert [run.info.start_time for run in kept] == [3_000_000, 1_000_000]
    assert kept[1].to_dictionary() == theirs.to_dictionary()


def test_a_server_s_earlier_trials_get_their_score_s_right_name(log_in, project, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "earlier")
    view = log_in("one")
    with monkeypatch.context() as patch:
        patch.setattr("promptrig.tracking.fields.VALIDATION_SCORE", "score")
        mirror_searches([finished_search()])
    before = view.runs("metrics.score > 0", "earlier")
    mirror_everything()
    *trials, search = after = sorted(
        view.runs(experiment="earlier"), key=lambda run: run.info.run_name, reverse=True
    )
    assert [run.data.metrics["validation_score"] for run in after] == [21, 20, 21] and len(
        before
    ) == 3
    assert not view.runs("metrics.score > 0", "earlier")
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {search.info.run_id}
    assert view.curve(trials[0], "cross_entropy") == [(1, 3.5), (2, 2.5)]
