"""Run folders that release 0.1.0 wrote give the same text with the current code."""

import json
import re
from pathlib import Path

import pytest
from safetensors.torch import load_file

from promptrig import export_run, load_run
from release import usage

EXPECTED = usage.read_json(Path(__file__).parent / "fixtures/0.1.0/expected.json")
RUNS, ANALOGY_RUNS = list(EXPECTED["runs"]), list(EXPECTED["analogy"]["answers"])
EXPORTABLE = [
    *(name for name in RUNS if name.endswith(("finetune", "lora", "prefix_dec_vocab"))),
    # These three have their prompt on the encoder.
    *("bart-spc_prompt_rand", "t5-prompt_vocab", "t5-spc_prompt_vocab"),
]


@pytest.mark.parametrize("name", RUNS)
def test_load_run_and_predict_give_the_same_text(files, expected, name):
    folder = files / "runs" / name
    assert usage.outputs(folder, expected["texts"]) == expected["runs"][name]
    printed = usage.command("predict", folder, files / "texts.txt")
    assert printed.splitlines() == expected["runs"][name]["as_trained"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_repeats_its_saved_predictions(files, name):
    folder = files / "runs" / name
    rows = list(map(json.loads, (folder / "predictions.jsonl").read_text().splitlines()))
    outputs = load_run(folder, "cpu").generate([row["source"] for row in rows])
    assert rows and outputs == [row["prediction"] for row in rows]


@pytest.mark.parametrize("name", RUNS + ANALOGY_RUNS)
def test_every_stored_setting_is_still_on_the_spec(files, name):
    record = usage.read_json(files / "runs" / name / "run.json")
    run = load_run(files / "runs" / name, "cpu")
    settings = {key: getattr(run.spec, key) for key in record["config"]}
    # JSON has lists where the spec has tuples.
    assert json.loads(json.dumps(settings)) == record["config"]
    assert run.metrics == record["metrics"]
    assert {key: run.record[key] for key in record} == record


@pytest.mark.parametrize("name", ANALOGY_RUNS)
def test_an_analogy_run_gives_the_same_answers(files, expected, name):
    answers = usage.analogy_answers(files / "runs" / name, expected["analogy"]["questions"])
    assert answers == expected["analogy"]["answers"][name]


@pytest.mark.parametrize("name", EXPORTABLE)
def test_an_export_gives_the_same_text_by_the_code_in_its_readme(files, expected, name, tmp_path):
    export_run(files / "runs" / name, tmp_path / "export")
    readme = (tmp_path / "export/README.md").read_text()
    names = {"folder": str(tmp_path / "export"), "texts": expected["texts"]}
    exec(re.search("```python(.*?)```", readme, re.DOTALL)[1], names)
    assert names["outputs"] == expected["runs"][name]["as_trained"]


@pytest.mark.parametrize("name", [name for name in RUNS if not name.endswith("untuned")])
def test_training_starts_from_a_stored_run(files, name, tmp_path):
    start, out = files / "runs" / name, tmp_path / "run"
    method = name.partition("-")[2]
    # The learning rates are too small to move a weight, so the new run must keep the old ones.
    printed = usage.command(
        *("train", files / "data.csv", *usage.TRAIN_FLAGS, "--method", method, "--epochs", 1),
        *("--learning-rate", 1e-12, "--batch-size", 64),
        *(("--spc-learning-rate", 1e-12) if method.startswith("spc_") else ()),
        *("--init-from", start, "--out", out),
    )
    assert printed.startswith(f"metric\t{method}\tbaseline\n")
    before, after = (load_file(folder / "weights.safetensors") for folder in (start, out))
    assert before.keys() == after.keys()
    assert [key for key in before if not after[key].allclose(before[key], atol=1e-6)] == []
