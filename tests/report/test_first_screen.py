"""What a reader sees first of each outcome of a study, on a phone and on a desktop."""

import pytest

from promptrig.report import spc
from promptrig.report.answers import answers
from promptrig.report.html import web_page
from promptrig.report.own import own_task
from promptrig.report.page import read_page
from support.requirements import require_chromium
from support.studies import Study
from tracking.test_ui import OFFLINE

OWN = {"paper": "own", "task": "mine"}
# The right answers of 400 without and with SPC, where copying gets 100; the seeds; other settings.
STUDIES = {
    "supported": (240, 320, 3, {}),
    "contradicted": (320, 240, 3, {}),
    "no effect": (300, 300, 3, {}),
    "provisional": (240, 320, 1, {}),
    "nothing to ship": (100, 100, 3, {}),
    "labels": (240, 320, 3, {"metric": "accuracy", "labels": True}),
}
SAYS = {
    "supported": ("Ship SPC+LoRA.", "It helps LoRA by 20.0 points ("),
    "contradicted": ("Ship LoRA.", "It hurts LoRA by 20.0 points ("),
    "no effect": ("Ship LoRA.", "It changes LoRA by less than "),
    "provisional": ("Provisional choice: SPC+LoRA.", "It helps LoRA by 20.0 points ("),
    "nothing to ship": ("No method is ready to ship.", "It changes LoRA by less than "),
    "labels": ("Ship SPC+LoRA.", "It helps LoRA by 20.0 points ("),
}
SCREENS = ({"width": 375, "height": 667}, {"width": 1366, "height": 768})


def add(study, method, right, **settings):
    record = study.add(method, range(right), **OWN, **settings).runs[-1].record
    record.validation, record.searched = {record.config.metric: right / 4}, {"learning_rate": 0.1}


def pages_of(folder, outcome):
    plain, with_spc, seeds, settings = STUDIES[outcome]
    study = Study(folder, 400, profile="own")
    for seed in range(seeds):
        add(study, "lora", plain, seed=seed, **settings)
        add(study, "spc_lora", with_spc, seed=seed, loss="spc", **settings)
    return [read_page(study.write("mine", own_task) / "pages/mine.json")]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = require_chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


def first_screens(browser, text):
    """For each screen, the answers that lie wholly within it."""
    page = browser.new_page()
    for size in SCREENS:
        page.set_viewport_size(size)
        page.set_content(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        assert page.evaluate("[...document.links].every(a => document.querySelector(a.hash))")
        assert page.evaluate("[...document.images].every(each => each.naturalWidth > 0)")
        boxes = page.locator(".answer").all()
        yield [
            each.inner_text()
            for each in boxes
            if each.evaluate("each => each.getBoundingClientRect().bottom") <= size["height"]
        ]
    page.close()


@pytest.mark.slow
@pytest.mark.parametrize("outcome", STUDIES)
def test_both_answers_are_on_the_first_screen(outcome, browser, tmp_path):
    for ship, helps in first_screens(browser, web_page(pages_of(tmp_path, outcome), "own")):
        assert SAYS[outcome][0] in ship and SAYS[outcome][1] in helps
        assert ("One seed" if outcome == "provisional" else "Over 3 seeds") in helps


@pytest.mark.slow
def test_the_demo_says_first_that_its_data_is_invented(browser, tmp_path):
    study = Study(tmp_path, 20, profile="demo").add("finetune", [0]).add("spc_finetune", [1])
    page = read_page(study.write("spc_table2", spc.methods_table) / "pages/spc_table2.json")
    for (answer,) in first_screens(browser, web_page([page], "demo")):
        assert "Its data is invented" in answer
    verdicts = web_page([page], "demo").partition('id="verdicts"')[2].partition("</section>")[0]
    assert verdicts.count('class="claim"') > 1 and verdicts.count("only shows the machinery") == 1


def test_only_a_full_size_is_advised_and_an_unranked_leader_makes_it_provisional(tmp_path):
    study = Study(tmp_path, 400, profile="own")
    for seed in range(3):
        for rows, right in ((10, 390), (100, 300)):
            add(study, "lora", right, seed=seed, train_rows=rows, cell=str(rows))
    add(study, "vendor", 380, family="predictions", backbone="", epochs=0)
    study.runs[-1].record.validation, study.runs[-1].record.parameters.trainable = {}, 0
    ship, _ = answers([read_page(study.write("mine", own_task) / "pages/mine.json")], "own")
    assert ship.sentence == "Provisional choice: LoRA with 100 rows."
    assert ship.command == "promptrig rows mine --split validation"
    assert "Training rows" in (tmp_path / "figures/mine.svg").read_text()
