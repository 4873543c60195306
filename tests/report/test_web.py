"""report.html in a real browser."""

import shutil
from itertools import product

import pytest

from promptrig.data.datasets.domains import DOMAINS
from promptrig.errors import UserError
from promptrig.report import figures, spc
from promptrig.report.curves import HEIGHT, WIDTH, Curves
from promptrig.report.html import web_page
from promptrig.report.own import own_task
from promptrig.report.page import Page, Provenance, RunSummary, read_page
from promptrig.report.table import Grid, Sheet, Text
from support.requirements import require_chromium
from support.studies import Study
from tracking.test_ui import OFFLINE

LABEL = "each => getComputedStyle(each, '::before').content"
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
    domains = Study(folder / "domains", 8)
    for source, method, target in product(DOMAINS, ("prompt_vocab", "finetune"), DOMAINS):
        moved = {"kind": "transfer", "source_task": source, "shots": 4} if source != target else {}
        domains.add(method, [0], task=target, **moved)
    shutil.copy(
        domains.write("spc_table4", spc.across_domains) / "pages/spc_table4.json", folder / "pages"
    )
    pages = [read_page(path) for path in sorted(folder.glob("pages/*"))]
    counts = [[Text("Finetune"), *[Text("406,291,456")] * 4]]
    grid = Grid(["Method", "Total", "paper", "Trainable", "paper"], counts, labels=1)
    pages.append(Page(Sheet("spc_table7", "Parameters", [grid]), Provenance()))
    (folder / "report.html").write_text(web_page(pages, "small"), encoding="utf-8")
    return folder / "report.html"


@pytest.mark.slow
def test_the_report_opens_offline_and_shows_markup_as_text(report):
    from playwright.sync_api import expect, sync_playwright

    browser = require_chromium()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=OFFLINE).new_page()
        faults, requests = [], []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in (1280, 390, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator(".scrolls").evaluate_all(
                "all => all.every(each => each.scrollWidth <= each.clientWidth)"
            )
        # On a phone the figure is one drawn for it, and each score has its row's and column's name.
        page.wait_for_function("document.images[0].naturalWidth < 400")
        row = page.locator("#table-spc_table4 tbody tr").nth(3)
        assert row.evaluate(LABEL) == '"Source: Business \N{MIDDLE DOT} Finetune"'
        assert row.locator("td:visible").first.evaluate(LABEL) == '"Sport"'
        assert page.locator("#table-spc_table4 tr").last.evaluate(LABEL) == '"First sentence"'
        assert page.locator(".numbers td:not(.label) > span").evaluate_all(
            "all => all.every(number => number.getClientRects().length <= 1)"
        )
        assert (faults, requests) == ([], [report.as_uri()])
        assert MARKUP in page.locator("#samples dd").all_inner_texts()
        assert page.locator("script, dd img, i").count() == 0
        assert page.locator("img").evaluate_all(
            "all => all.map(each => each.naturalWidth > 0)"
        ) == [True]
        assert page.locator("section").first.get_attribute("id") == "answers"
        headline, single, *_ = page.locator(".claim .word").all_inner_texts()
        assert headline.split() == ["contradicted", "over", "3", "seeds"]
        assert " ".join(single.split()) == "supported in this run only"
        for name, target in {
            "Table": "#table-spc_table2",
            "Curves": "figure",
            "Examples": "div",
        }.items():
            claim = page.locator("#claim-spc_helps_prompt_qrecc")
            claim.get_by_role("link", name=name, exact=True).click()
            expect(shown := page.locator(f"{target}:target")).to_be_in_viewport()
            if name == "Curves":
                keys = shown.locator(".key").all_inner_texts()
                assert keys == ["prompt_vocab 3 seeds", "spc_prompt_vocab 3 seeds"]
                assert shown.locator(".validation_cross_entropy polyline").count() == 6
        assert MARKUP in shown.locator("dd").all_inner_texts()
        assert "Best checkpoint" in page.locator("#departures td").all_inner_texts()
        assert page.evaluate("[...document.links].every(a => document.querySelector(a.hash))")


def test_the_report_says_how_to_repeat_it_and_names_no_private_folder(report):
    page = report.read_text(encoding="utf-8")
    for part in ("dvc repro spc_table2", "bart-base abc123", "def456", "torch 2.0", ".../my data"):
        assert part in page
    assert "someone" not in page


def test_an_own_task_without_twins_says_what_a_verdict_needs(tmp_path):
    Study(tmp_path, 20).add("lora", [1], paper="own", task="mine").write("mine", own_task)
    page = web_page([read_page(tmp_path / "pages/mine.json")], "own")
    assert "No claim was tested" in page and "Departures" not in page


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "Upgrade"), ("{", "damaged")])
def test_a_page_that_cannot_be_read_is_refused(tmp_path, text, message):
    (tmp_path / "page.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_page(tmp_path / "page.json")


def test_the_examples_that_differ_are_those_that_only_one_method_gets_right(tmp_path):
    study = Study(tmp_path, 20).add("finetune", [0, 1, 2, 3, 9]).add("spc_finetune", [0, 7])
    page = read_page(study.write("spc_table2", spc.methods_table) / "pages/spc_table2.json")
    (found,) = page.differences
    assert (found.names, found.wins, found.ties) == (("spc_finetune-0", "finetune-0"), (1, 4), 15)
    assert [(each.predictions, each.better) for each in found.examples] == [
        (("answer number 7", "no"), 0),
        (("no", "answer number 1"), 1),
        (("no", "answer number 2"), 1),
    ]


def test_a_seed_on_which_two_methods_tie_gives_way_to_the_next(tmp_path):
    study = Study(tmp_path, 20)
    for seed, right in enumerate(([0], [0, 4], [0, 5])):
        study.add("finetune", [0], seed=seed).add("spc_finetune", right, seed=seed)
    page = read_page(study.write("spc_table2", spc.methods_table) / "pages/spc_table2.json")
    (found,) = page.differences
    assert (found.names, found.wins) == (("spc_finetune-1", "finetune-1"), (1, 0))


@pytest.mark.parametrize("metric", ["bleu", "chrf", "f1"])
def test_equal_outputs_tie_under_a_score_of_the_whole_corpus(tmp_path, metric):
    study, task = Study(tmp_path, 20), {"paper": "own", "task": "mine", "metric": metric}
    study.add("lora", range(9), **task).add("spc_lora", range(12), **task)
    (found,) = read_page(study.write("mine", own_task) / "pages/mine.json").differences
    assert (found.wins, found.ties) == ((3, 0), 17)


def test_a_method_without_a_curve_is_not_plotted_as_a_loss_of_zero(tmp_path):
    Study(tmp_path, 20).add("prompt_vocab", [0]).write("spc_table2", spc.methods_table)
    _, first, _ = (tmp_path / "plots/spc_table2.csv").read_text().splitlines()
    step, plain, with_spc = first.split(",")
    assert (step, float(plain), with_spc) == ("0", 3, "NaN")


def test_two_methods_curves_have_one_scale():
    runs = [
        RunSummary(name, "Task", {"cross_entropy": [(0, top), (steps, 1.0)]}, [])
        for name, top, steps in (("spc_lora-0", 3.0, 10), ("lora-0", 5.0, 20))
    ]
    (figure,) = Curves([Page(Sheet("t", "T"), Provenance(), runs)]).by_heading()["Task"]
    ((plain, with_spc),) = (chart.lines for chart in figure.charts)
    assert list(figure.series) == ["lora", "spc_lora"]
    assert plain.points == [(0, 0), (WIDTH, HEIGHT)]
    assert with_spc.points == [(0, HEIGHT / 2), (WIDTH / 2, HEIGHT)]


def test_markdown_has_no_html_and_explains_its_words(report):
    domains = (report.parent / "domains/tables/spc_table4.md").read_text()
    assert "<" not in domains and "***12.50***" in domains and "italics stand for it" in domains
    methods = (report.parent / "tables/spc_table2.md").read_text()
    assert "basis is the model, data and seeds" in methods and "“No evidence” means" in methods
