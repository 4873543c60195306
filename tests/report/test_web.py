"""report.html in a real browser."""

import pytest

from promptrig.errors import UserError
from promptrig.report import comparison, figures, spc
from promptrig.report.html import web_page
from promptrig.report.page import read_page
from support.requirements import require_chromium
from support.studies import Study
from tracking.test_ui import OFFLINE

MARKUP = '</dd><script>console.error("ran")</script><img src="a.png"> & {{ 1 + 1 }}'


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    study = Study(folder := tmp_path_factory.mktemp("report"), source=f"{'long' * 60} <b>asked</b>")
    study.add("finetune", range(50), MARKUP, backbone="<i>model</i>")
    study.add("spc_finetune", range(150), MARKUP)
    for seed in range(3):
        study.add("prompt_vocab", range(150), seed=seed).add(
            "spc_prompt_vocab", [5], MARKUP, seed=seed
        )
    study.write("spc_table2", spc.methods_table, {"data_dir": "/home/someone/my data"})
    study.write("spc_figure2", figures.ablation)
    pages = [read_page(path) for path in sorted(folder.glob("pages/*"))]
    (folder / "report.html").write_text(web_page(pages, "small"), encoding="utf-8")
    return folder / "report.html"


@pytest.mark.slow
def test_the_report_opens_offline_and_shows_markup_as_text(report):
    from playwright.sync_api import sync_playwright

    browser = require_chromium()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=OFFLINE).new_page()
        faults, requests = [], []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (faults, requests) == ([], [report.as_uri()])
        assert MARKUP in page.locator("#samples dd").all_inner_texts()
        assert page.locator("script, #samples img, i").count() == 0
        assert page.locator("img").evaluate_all(
            "all => all.map(each => each.naturalWidth > 0)"
        ) == [True]
        assert page.locator("section").first.get_attribute("id") == "verdicts"
        headline, single, *_ = page.locator(".claim .word").all_inner_texts()
        assert headline.split() == ["contradicted", "over", "3", "seeds"]
        assert " ".join(single.split()) == "supported in this run only"
        assert page.locator("#losses svg .spc_loss").count() == 8
        assert "Best checkpoint" in page.locator("#departures td").all_inner_texts()
        assert page.evaluate("[...document.links].every(a => document.querySelector(a.hash))")


def test_the_report_says_how_to_repeat_it_and_names_no_private_folder(report):
    page = report.read_text(encoding="utf-8")
    for part in ("dvc repro spc_table2", "bart-base abc123", "def456", "torch 2.0", ".../my data"):
        assert part in page
    assert "someone" not in page


def test_an_own_task_without_twins_says_what_a_verdict_needs(tmp_path):
    Study(tmp_path, 20).add("lora", [1], paper="own", task="mine").write(
        "mine", comparison.own_task
    )
    page = web_page([read_page(tmp_path / "pages/mine.json")], "own")
    assert "No claim was tested" in page and "Departures" not in page


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "Upgrade"), ("{", "damaged")])
def test_a_page_that_cannot_be_read_is_refused(tmp_path, text, message):
    (tmp_path / "page.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_page(tmp_path / "page.json")
