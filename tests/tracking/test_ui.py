import shutil

import pytest
import requests

from promptrig.tracking.mirror import mirror_runs, mirror_table
from support.requirements import require_chromium
from tracking.support import View, finished_run, served, table_listing

pytestmark = pytest.mark.slow

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory, empty_database):
    """The UI of a project that was moved after its runs were logged."""
    before = tmp_path_factory.mktemp("before")
    shutil.copy(empty_database, before)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_ROOT", str(before))
        mirror_runs([finished_run(before, prompt_length=length) for length in (100, 120)])
    with served(before.rename(before.with_name("after the move"))) as address:
        yield address


def test_the_server_has_the_files_of_a_moved_project(server):
    run = View(uri=server).runs()[0]
    query = {"run_uuid": run.info.run_id, "path": "predictions.jsonl"}
    assert requests.get(f"{server}/get-artifact", query, timeout=60).json()["prediction"] == "né"


def test_a_server_in_the_tracking_uri_takes_the_place_of_the_local_store(
    server, project, monkeypatch, capsys
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "remote")
    runs = [finished_run(project)]
    for _ in range(2):
        mirror_table(table_listing(project, runs), runs)
    assert tuple(capsys.readouterr()) == ("", "")
    view = View(uri=server)
    (run,), (table,) = view.runs(experiment="remote"), view.runs(experiment="remote-tables")
    assert run.data.metrics["rouge2"] == 41.5
    assert "predictions.jsonl" in view.files(run) and "spc_table2.md" in view.files(table)
    assert not list(project.glob("ml*"))


def test_a_new_browser_opens_the_experiment_on_its_training_runs(server):
    from playwright.sync_api import expect, sync_playwright

    browser = require_chromium()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=OFFLINE).new_page()
        page.set_default_timeout(90_000)
        # These requests would have the server look for language models on this machine.
        page.route("**/mlflow/assistant/**", lambda route: route.abort())
        page.goto(server)
        page.get_by_role("link", name="promptrig", exact=True).click()
        expect(page.get_by_text("qrecc-spc_prompt_vocab-0")).to_have_count(2, timeout=90_000)
        assert "/runs" in page.url
