"""The advice on a user's task, from runs whose answers are chosen."""

import csv
import io
from dataclasses import replace

import pytest

from benchmarks.calibration import NOISES, ship_rate
from promptrig.claims.rules import Family
from promptrig.compare import compare
from promptrig.data.prepared import write_prepared
from promptrig.evaluation.health import CUT_OFF, DIVERGED
from promptrig.files import write_json
from promptrig.report.own import own_task
from promptrig.report.render import recommendations_csv
from promptrig.report.writing import judge
from promptrig.scoring import Scorer
from support.studies import Study

WEIGHTS = {"untuned": 0, "prompt_vocab": 10, "lora": 1000, "spc_lora": 1100, "finetune": 10**6}


def study_of(folder, seeds=3, searched=True, **methods):
    """Each method has its validation score, and its right test answers. Copying gets 100 of 400."""
    study = Study(folder, examples=400, profile="own")
    for method, (validation, right) in methods.items():
        kind = {"family": "untuned", "epochs": 0} if method == "untuned" else {}
        for seed in range(1 if kind else seeds):
            answers = range(seed, right + 2 * seed)
            study.add(method, answers, seed=seed, paper="own", task="mine", **kind)
            record = study.runs[-1].record
            record.validation = {"rouge2": validation}
            record.parameters.trainable = WEIGHTS[method]
            record.searched = {"learning_rate": 0.1} if searched and not kind else {}
    return study


def table_of(*arguments, **methods):
    return own_task(study_of(*arguments, **methods).inputs("mine"))


def test_validation_decides_and_test_data_only_confirms(tmp_path):
    table = table_of(tmp_path, lora=(70, 240), finetune=(60, 360), prompt_vocab=(50, 238))
    assert (table.advice.state, table.advice.method, table.advice.command) == ("ship", "lora", "")
    assert "“Copy the source” on test data by +35.2 points" in table.advice.reason
    assert "in 60 seconds with 500 MB of memory" in table.advice.cost
    assert table.cells["finetune", "lead_of_recommended"].value == -30
    assert [table.cells["lora", f"seed_{seed}"].value for seed in range(3)] == [60, 60.25, 60.5]
    assert all("gain" not in heading for heading in table.grids[0].header)


@pytest.mark.parametrize(("validation", "method"), [(69.2, "prompt_vocab"), (68.8, "finetune")])
def test_the_cheapest_within_the_margin_is_named(tmp_path, validation, method):
    table = table_of(tmp_path, finetune=(70, 300), prompt_vocab=(validation, 290))
    assert table.advice.method == method


@pytest.mark.parametrize(
    "methods", [{"lora": (70, 10)}, {"lora": (70, 104)}, {"untuned": (25, 100), "lora": (25, 100)}]
)
def test_nothing_is_shipped_that_does_not_clearly_beat_the_trivial_answer(tmp_path, methods):
    table = table_of(tmp_path, **methods)
    assert table.advice.headline == "No method is ready to ship."
    assert not any(table.cells[method, "recommended"].value for method in methods)
    (line,) = csv.DictReader(io.StringIO(recommendations_csv([table.advice])))
    assert line == {"task": "mine", "method": "", "state": "none", "reason": table.advice.reason}


@pytest.mark.parametrize(
    ("seeds", "searched", "changes"),
    [
        (1, False, "-S search.trials=5 -S 'seeds=[0,1,2]'"),
        (2, True, "-S 'seeds=[0,1,2]'"),
        (3, False, "-S search.trials=5"),
    ],
)
def test_provisional_advice_gives_the_command_that_settles_it(tmp_path, seeds, searched, changes):
    advice = table_of(tmp_path, seeds, searched, lora=(70, 300)).advice
    assert (advice.state, advice.method) == ("provisional", "lora")
    assert advice.command == f"dvc exp run {changes}"


def test_an_untuned_model_needs_no_search_and_no_seeds(tmp_path):
    assert table_of(tmp_path, untuned=(70, 300), lora=(70.5, 300)).advice.headline == (
        "Ship Untuned backbone."
    )


@pytest.mark.parametrize(
    ("warning", "change"),
    [
        (CUT_OFF, "++overrides.mine.all.max_new_tokens=128"),
        (DIVERGED, "'++search.overrides.mine.lora.learning_rate=[1e-05,3.3e-05]'"),
    ],
)
def test_a_failed_run_is_not_shipped(tmp_path, warning, change):
    study = study_of(tmp_path, lora=(70, 300))
    study.runs[1].record.warnings = [f"{warning}: figures."]
    table = own_task(study.inputs("mine"))
    assert (table.advice.state, table.advice.command) == ("provisional", f"dvc exp run -S {change}")
    assert table.cells["copy_source", "lead_of_recommended"].low is None


def test_one_contrast_has_one_interval(project):
    methods = {"spc_lora": (75, 300), "lora": (70, 280), "finetune": (60, 250)}
    methods |= {"untuned": (9, 50)}
    listed = ["lora", "spc_lora", "finetune"]
    claims = ["mine_spc_lora_helps", "another"]
    params = {"profile": "own", "seeds": [0, 1, 2], "own_methods": listed, "claims": claims}
    params["own_tasks"] = {"mine": {"file": "a.csv", "source": "a", "target": "b"}}
    write_json(project / "params.yaml", params)
    inputs = study_of(project / "results/own", **methods).inputs("mine")
    inputs = replace(inputs, family=Family.of(inputs.family.claims, claims))
    table = own_task(inputs)
    levels = {"lora": 97.5, "finetune": 95, "copy_source": 97.5}
    for row, level in levels.items():
        cell, line = table.cells[row, "lead_of_recommended"], compare("spc_lora", row)[0]
        assert (line.low, line.high, line.confidence) == pytest.approx((cell.low, cell.high, level))
    (verdict,) = judge(table, inputs)
    cell = table.cells["lora", "lead_of_recommended"]
    assert (verdict.effect.low, verdict.effect.high) == pytest.approx((cell.low, cell.high))


@pytest.mark.parametrize("noise", ["mixed", "seeds"])
def test_without_a_true_lead_it_seldom_says_ship(noise):
    # 5%, and one standard error of so few studies.
    assert ship_rate(NOISES[noise], seeds=5, lead=0, studies=300) <= 6.3
    assert ship_rate(NOISES[noise], seeds=5, lead=15, studies=30) > 90


def test_the_baseline_is_that_of_the_whole_training_data(tmp_path):
    whole, small = (Study(tmp_path / name, 40, profile="own") for name in "ab")
    rows = [row | {"baseline": "a rare label"} for row in small.rows]
    details = {"description": "Made up", "read": 40, "dropped": {}, "inputs": {}}
    write_prepared(small.folder / "data", {"test": rows}, **details)
    for study, size in ((small, 5), (whole, 40)):
        study.add("lora", range(30), paper="own", task="mine", train_rows=size, cell=str(size))
    scorer = Scorer([each.folder / "data" for each in (small, whole)])
    table = own_task(replace(whole.inputs("mine"), runs=small.runs + whole.runs, scorer=scorer))
    assert table.cells["copy_source", "rouge2"].value == 25
