"""The recipes of docs/extending.md work as written, and make no existing training stale."""

import json
import re

import pytest

from support.checkout import ROOT, copy_checkout, read_cells, set_params, shell
from support.engine import backbone

BLOCK = re.compile(r"```\w+\n# (\S+), (a new file|above|in) ?(\w*)\n(.*?)```", re.DOTALL)
RECIPES = ("a data set", "an architecture")


def follow(recipe, checkout):
    """Returns the files that it touched."""
    page = (ROOT / "docs/extending.md").read_text()
    section = page.split(f"### Add {recipe}\n")[1].split("\n##")[0]
    for name, place, table, code in (steps := BLOCK.findall(section)):
        path = checkout / "pipeline/promptrig" / name
        if table:
            start = f"{table} = {{\n"
            edited = f"{code}\n\n{start}" if place == "above" else f"{start}    {code}"
            assert start in path.read_text()
            code = path.read_text().replace(start, edited)
        path.write_text(code)
    return {name for name, *_ in steps}


def plan(checkout):
    """The file of each stage but the tables and the report. DVC runs a stage if that changes."""
    shell(checkout, "python3 -m stages.plan")
    texts = {path.stem: path.read_text() for path in checkout.glob("results/demo/plan/*.json")}
    steps = {name: json.loads(text)["args"]["step"] for name, text in texts.items()}
    return {name: text for name, text in texts.items() if steps[name] not in ("table", "report")}


@pytest.fixture
def checkout(tmp_path, questions):
    task = {"file": str(questions), "source": "question", "target": "rewrite"}
    return copy_checkout(tmp_path / "checkout", own_tasks={"mine": task})


def test_each_takes_a_file_or_two_and_retrains_nothing(checkout):
    before = plan(checkout)
    assert {"train@qrecc-finetune-0", "train_own@mine-lora-0", "prepare@xsum"} < before.keys()
    for recipe in RECIPES:
        assert len(follow(recipe, checkout)) in (1, 2)
        assert plan(checkout) == before, recipe


@pytest.mark.slow
def test_both_work_together(checkout):
    for recipe in RECIPES:
        follow(recipe, checkout)
    (folder := checkout / "data/headlines").mkdir(parents=True)
    for split in ("train", "validation", "test"):
        rows = [{"text": f"{split} story {n} ends", "headline": f"story {n}"} for n in range(4)]
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {"dataset": "headlines", "metric": "rougeL", "backbone": str(backbone("pegasus"))}
    set_params(
        checkout,
        data_dir="data",
        own_tasks={"news": task},
        own_methods=["spc_prompt_vocab"],
        overrides={"news": {"all": {"max_new_tokens": 4}}},
    )
    shell(checkout, "dvc repro own_table@news")
    cells = read_cells(checkout / "results/demo/tables/news.csv")
    assert {row for row, _ in cells} == {"spc_prompt_vocab", "untuned", "copy"}
    # A headline is two of its text's four words: a precision of 1/2, and a recall of 1.
    assert float(cells["copy", "rougeL"]["value"]) == pytest.approx(200 / 3)
