"""MLflow's pages in a real browser, as a new user meets them. The tests share one server."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import requests

from promptrig.errors import UserError
from promptrig.files import write_json
from promptrig.report import spc
from promptrig.report.html import web_page
from promptrig.report.page import read_page
from promptrig.report.writing import write_listing
from promptrig.tracking import live
from promptrig.tracking.mirror import mirror_searches, mirror_table
from promptrig.tracking.views import view_address
from support.checkout import shell
from support.requirements import require_chromium
from support.studies import Study
from tracking.support import (
    EXAMPLE,
    HISTORY,
    View,
    finished_run,
    finished_search,
    served,
    starting_record,
    table_listing,
    wait_for,
)

pytestmark = pytest.mark.slow

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PLAIN = "qrecc-spc_prompt_vocab-0"
LONG = f"{PLAIN} (prompt_length=120)"
SEARCH = "qrecc-spc_prompt_vocab-search"
TRANSFER = "qrecc-to-xsum-4_shot-spc_prompt_vocab-0"
TABLE = "spc_table2 (prompt_length=120)"
WAIT_MS = 60_000
# The grid draws a row in two parts, and not in the order in which they are seen.
GRID = """() => {
  const rows = [];
  for (const row of document.querySelectorAll(".ag-body-viewport [row-index]"))
    for (const cell of row.querySelectorAll("[col-id]"))
      (rows[row.getAttribute("row-index")] ??= {})[cell.getAttribute("col-id")] =
        (cell.querySelector("a") ?? cell).innerText.trim();
  return rows;
}"""
NAME = "attributes.`Run Name`"


def fill(root):
    """A search, a run and its transfer, the same run at another length, and their tables."""
    started = 2_000_000_000
    mirror_searches([finished_search(started)])
    runs = [
        finished_run(
            root, started=started + 100, prompt_length=5, learning_rate=0.3, answer="Where was he?"
        )
    ]
    moved = {"kind": "transfer", "task": "xsum", "source_task": "qrecc", "shots": 4}
    moved |= {"source": runs[0].key, "prompt_length": 5, "under": "transfers"}
    runs.append(finished_run(root, started=started + 200, **moved))
    mirror_table(table_listing(root, runs), runs)
    changed = {"prompt_length": 120, "learning_rate": 0.3, "metrics": {"rouge2": 57.25}}
    runs = [finished_run(root, started=started + 300, **changed)]
    mirror_table(table_listing(root, runs, r"57.25 \<b\>"), runs)
    study = Study(root / "study", 20).add("finetune", [0]).add("spc_finetune", [1, 2])
    results = study.write("spc_table2", spc.methods_table)
    report = web_page([read_page(results / "pages/spc_table2.json")], "small")
    (results / "report.html").write_text(report, encoding="utf-8")
    mirror_table(write_listing(results, "report", "small", [], ["report.html"]), [])


@pytest.fixture(scope="module")
def moved_project(tmp_path_factory, empty_database):
    before = tmp_path_factory.mktemp("before")
    shutil.copy(empty_database, before)
    shell(before, "git init -q && git commit -q --allow-empty -m start")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_ROOT", str(before))
        patch.chdir(before)
        fill(before)
    return before.rename(before.with_name("after the move"))


@pytest.fixture(scope="module")
def server(moved_project):
    with served(moved_project) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    path = require_chromium()
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A laptop's screen, in a browser that has never seen MLflow."""
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.set_default_timeout(WAIT_MS)
        # These requests would have the server look for language models on this machine.
        context.route("**/mlflow/assistant/**", lambda route: route.abort())
        yield context.new_page()


def on_screen(locator):
    from playwright.sync_api import expect

    expect(locator).to_be_in_viewport(timeout=WAIT_MS)
    return locator


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def row_of(page, name):
    return page.locator(".ag-pinned-left-cols-container [role=row]").filter(has=link(page, name))


def grid(page, *names):
    """The rows by their names, once they are exactly these."""

    def rows():
        found = [row for row in page.evaluate(GRID) if row and row.get(NAME)]
        return [row[NAME] for row in found] == list(names) and {row[NAME]: row for row in found}

    return wait_for(rows, WAIT_MS / 1000)


def cell(row, name):
    (text,) = (text for column, text in row.items() if re.search(rf"\b{name}`?$", column))
    return text


def is_whole(name):
    return name.evaluate(
        "a => [a, ...a.children].every(each => each.scrollWidth <= each.clientWidth)"
    )


def switch_to(page, mode):
    page.locator(f"label:has(input[value={mode}])").click()


def test_the_first_screen_has_scores_and_settings_and_nests_the_rest(server, moved_project, page):
    page.goto(server)
    rows = grid(page, LONG, PLAIN, SEARCH)
    shown = [(cell(row, "score"), cell(row, "prompt_length")) for row in rows.values()]
    assert shown[:2] == [("57.25", "120"), ("41.5", "5")]
    on_screen(page.get_by_text("57.25"))
    assert (cell(rows[SEARCH], "score"), cell(rows[SEARCH], "validation_score")) == ("-", "21")
    assert is_whole(link(page, LONG))
    for parent in (SEARCH, PLAIN):
        row_of(page, parent).locator("button").click()
    trials = [f"qrecc-spc_prompt_vocab-trial_{number}" for number in (1, 0)]
    grid(page, LONG, PLAIN, TRANSFER, SEARCH, *trials)
    assert is_whole(link(page, TRANSFER))
    page.set_viewport_size({"width": 1920, "height": 768})
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=moved_project, text=True)
    on_screen(page.get_by_text(commit[:6]).first)
    on_screen(page.get_by_text("Made-up questions").first)


def test_two_lengths_are_compared_by_score_curve_and_prediction(server, page):
    page.goto(server)
    page.get_by_test_id("saved-views-trigger").click()
    page.get_by_text("Main runs only").click()
    grid(page, LONG, PLAIN)
    switch_to(page, "CHART")
    for name in (PLAIN, LONG):
        page.get_by_text(f"{name} (validation_cross_entropy)").wait_for()
    switch_to(page, "ARTIFACT")
    example = on_screen(page.get_by_text(f"Reference: {EXAMPLE['reference']}"))
    assert EXAMPLE["source"] in example.inner_text()
    outputs = [on_screen(page.get_by_text(text, exact=True)) for text in ("né", "Where was he?")]
    assert len({each.bounding_box()["y"] for each in outputs}) == 1
    switch_to(page, "TABLE")
    for name in (LONG, PLAIN):
        row_of(page, name).locator(".ag-checkbox-input").click()
    page.get_by_role("button", name="Compare").click()
    on_screen(page.locator(".parcoords .axis-title", has_text="score"))
    names = page.get_by_role("row").filter(has_text="Run Name:").get_by_role("cell")
    assert names.all_inner_texts()[-2:] == [LONG, PLAIN]
    # The box of metrics scrolls apart from its names, so the score must need no scrolling there.
    name = link(page, "Test rouge2")
    name.scroll_into_view_if_needed()
    middle = name.bounding_box()["y"] + name.bounding_box()["height"] / 2
    for score in ("57.25", "41.5"):
        value = page.get_by_role("grid").last.get_by_text(score, exact=True).first
        box = on_screen(value).bounding_box()
        assert box["y"] < middle < box["y"] + box["height"]
    assert name.bounding_box()["y"] < link(page, "baseline_rouge2").bounding_box()["y"]


def test_a_table_leads_to_its_runs_and_the_report_s_links_work(server, page):
    page.goto(server)
    link(page, "Experiments").click()
    link(page, "promptrig-tables").click()
    grid(page, "report", TABLE, "spc_table2")
    assert is_whole(link(page, TABLE))
    link(page, TABLE).click()
    page.get_by_role("cell", name="57.25 <b>").wait_for()
    with page.expect_popup() as opened:
        link(page, "The runs behind it (1)").click()
    assert cell(grid(opened.value, LONG)[LONG], "score") == "57.25"
    opened.value.close()
    page.go_back()
    link(page, "spc_table2").click()
    with page.expect_popup() as opened:
        link(page, "The runs behind it (2)").click()
    on_screen(link(opened.value, TRANSFER))
    opened.value.close()
    page.go_back()
    link(page, "report").click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("report.html", exact=True).first.click()
    report = page.frame_locator("iframe")
    link(report, "Curves").first.click()
    on_screen(report.locator("#curves-1"))


def test_a_group_s_score_is_on_test_data_and_a_search_leads_to_its_runs(server, page):
    page.goto(server)
    link(page, SEARCH).click()
    with page.expect_popup() as opened:
        link(page, "The runs with its settings (2)").click()
    grid(opened.value, LONG, PLAIN)
    opened.value.close()
    page.go_back()
    page.get_by_role("button", name="Group by").click()
    page.get_by_role("menuitemcheckbox", name="method").first.click()
    page.keyboard.press("Escape")
    # The mean of 41.5, 41.5 and 57.25. The trials have 20 and 21.
    on_screen(page.get_by_text("46.75").first)


def test_a_team_s_server_shows_a_run_live_then_failed_then_resumed(
    server, page, project, monkeypatch
):
    import mlflow.server

    # MLflow's own front page, as a server without `promptrig ui` has it.
    front = Path(mlflow.server.app.static_folder, "index.html")
    page.route(f"{server}/", lambda route: route.fulfill(path=front))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
    monkeypatch.setattr(live, "FIRST_UPDATE_SECONDS", 0)
    # An error may quote the data, so it reaches a server only on request.
    write_json(project / "params.yaml", {"mlflow": {"log_texts": True}})
    view = View(uri=server)

    def overview(*texts):
        page.reload()
        for text in texts:
            page.get_by_text(text).first.wait_for()

    with pytest.raises(UserError), live.watched(starting_record(), HISTORY[:2]):
        (run,) = wait_for(lambda: view.runs("metrics.cross_entropy = 3.5", "team"))
        page.goto(address := f"{server}/{view_address(run.info.experiment_id)}")
        link(page, PLAIN).click()
        on_screen(page.get_by_text("Running", exact=True))
        page.get_by_text("3.5", exact=True).wait_for()
        raise UserError("The disk is full.")
    overview("Failed", "The disk is full.")
    with live.watched(starting_record(), HISTORY) as watcher:
        wait_for(lambda: view.runs("metrics.cross_entropy = 2.5", "team"))
        watcher.finish(finished_run(project))
    overview("Finished", "41.5")
    assert run.info.run_id in page.url and not page.get_by_text("The disk is full.").count()
    page.goto("about:blank")
    page.goto(address)
    assert cell(grid(page, PLAIN)[PLAIN], "score") == "41.5"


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
    assert view.files(run) == {"history.jsonl"} and view.files(table) == {"spc_table2.svg"}
    assert not list(project.glob("ml*"))
