"""What runs again after which change, under the real DVC."""

import json
import shutil
import sys
import venv

import pytest
from mlflow import MlflowClient

from promptrig.config.validate import read_params
from promptrig.data.origins import SAMPLE
from support.checkout import copy_checkout, read_cells, shell, stages_run

PROMPT, FINETUNE = "train@qrecc-prompt_vocab-0", "train@qrecc-finetune-0"
REPRO = "dvc repro spc_table2"


@pytest.fixture(scope="module")
def built(tmp_path_factory, tiny_overrides):
    folder = tmp_path_factory.mktemp("built")
    shutil.copytree(SAMPLE / "qrecc", folder / "my data/qrecc")
    methods = {"methods": ["finetune", "prompt_vocab"], "transfer_methods": ["prompt_vocab"]}
    copy_checkout(folder, overrides=tiny_overrides, data_dir="my data", **methods)
    assert {PROMPT, FINETUNE, "spc_table2"} < stages_run(shell(folder, REPRO))
    return folder


@pytest.fixture
def checkout(built, tmp_path, monkeypatch):
    """The built project, in another place."""
    # A pooled connection would go on reading a store that a test has deleted.
    monkeypatch.setenv("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
    return shutil.copytree(built, tmp_path / "moved")


def edit(checkout, module, old, new):
    path = checkout / "pipeline/promptrig" / module
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def logged(checkout, key):
    client = MlflowClient(f"sqlite:///{checkout}/mlflow.db")
    experiment = client.get_experiment_by_name("promptrig").experiment_id
    runs = client.search_runs([experiment], "tags.method = 'prompt_vocab'")
    assert all(client.list_artifacts(run.info.run_id) for run in runs)
    return sorted(run.data.params[key] for run in runs)


def test_the_cache_does_not_double_the_weights(built):
    assert (
        built / "results/demo/runs/qrecc-prompt_vocab-0/weights.safetensors"
    ).stat().st_nlink > 1


def test_nothing_but_the_plan_runs_again_after_a_move_or_a_comment(checkout):
    edit(checkout, "training/loop.py", "import math\n", "# A remark.\nimport math\n")
    edit(checkout, "methods/virtual_tokens.py", "Prompt tuning (", "Soft prompts (")
    assert stages_run(shell(checkout, REPRO)) == {"plan"}


def test_an_edited_report_retrains_nothing(checkout):
    edit(checkout, "data/datasets/__init__.py", "Copy the question", "Echo")
    assert stages_run(shell(checkout, REPRO)) == {"plan", "spc_table2"}
    assert "Echo" in (checkout / "results/demo/tables/spc_table2.md").read_text()


def test_an_edited_method_retrains_its_own_runs(checkout):
    edit(checkout, "models/virtual_tokens.py", "Parameter(found[1])", "Parameter(found[1] * 2)")
    assert stages_run(shell(checkout, REPRO)) == {"plan", PROMPT, "spc_table2"}


@pytest.mark.slow
def test_an_edited_import_retrains_all_that_use_it(checkout):
    edit(checkout, "training/batches.py", "self._spec.seed, epoch]", "epoch, self._spec.seed]")
    assert stages_run(shell(checkout, REPRO)) == {
        "plan",
        PROMPT,
        FINETUNE,
        "untuned@qrecc",
        "spc_table2",
    }


@pytest.mark.slow
def test_an_edited_data_file_reaches_the_table(checkout):
    path = checkout / "my data/qrecc/qrecc_test.json"
    turns = [turn | {"Rewrite": turn["Question"]} for turn in json.loads(path.read_text())]
    path.write_text(json.dumps(turns))
    assert {"prepare@qrecc", PROMPT, FINETUNE} < stages_run(shell(checkout, REPRO))
    cells = read_cells(checkout / "results/demo/tables/spc_table2.csv")
    assert float(cells["copy_question", "rougeL"]["value"]) == 100


def test_a_stage_refuses_code_or_data_that_changed_after_the_plan(checkout):
    edit(checkout, "models/virtual_tokens.py", "Parameter(found[1])", "Parameter(found[1] * 2)")
    output = shell(checkout, f"python3 -m stages.train results/demo/plan/{PROMPT}.json", 2)
    assert "The code changed after the plan" in output
    (checkout / "my data/qrecc/qrecc_test.json").write_text("[]")
    output = shell(checkout, "python3 -m stages.prepare results/demo/plan/prepare@qrecc.json", 2)
    assert "qrecc_test.json changed after the plan" in output


def test_a_misspelt_override_stops_at_the_plan(checkout):
    output = shell(checkout, "dvc exp run -S +promt_length=1 spc_table2", None)
    assert "Did you mean prompt_length?" in output
    assert stages_run(output) == {"plan"}


def test_a_stage_under_the_wrong_python_says_so(checkout, tmp_path):
    venv.create(tmp_path / "bare")
    output = shell(checkout, "python3 -m stages.plan", 2, bin_folder=tmp_path / "bare/bin")
    assert "source .venv/bin/activate" in output
    assert sys.executable not in output


@pytest.mark.slow
def test_experiments_spare_fine_tuning_and_outlive_their_store(checkout):
    output = shell(checkout, "dvc exp run -S prompt_length=120 spc_table2")
    assert stages_run(output) == {"plan", PROMPT, "spc_table2"}
    shell(checkout, "dvc exp run --temp -n nine -S prompt_length=9 spc_table2")
    _, line, _ = shell(checkout, "promptrig compare workspace nine 2>/dev/null").splitlines()
    assert line.startswith("rouge2\t") and line.endswith("\tqrecc\tprompt_vocab\t1\t95.00")
    assert logged(checkout, "prompt_length") == ["120", "5", "9"]
    assert stages_run(shell(checkout, "dvc exp run -S prompt_length=null spc_table2")) == {"plan"}
    shell(checkout, "rm -r mlflow.db mlartifacts && promptrig mirror")
    assert logged(checkout, "prompt_length") == ["120", "5", "9"]
    assert "rouge2.prompt_vocab" in shell(checkout, "dvc metrics show")


@pytest.mark.slow
def test_a_search_keeps_the_best_on_validation(checkout):
    shell(checkout, f"dvc exp run --queue -S learning_rate=0.00001,0.03 {PROMPT}")
    shell(checkout, "dvc exp run --run-all")
    assert logged(checkout, "learning_rate") == ["0.03", "1e-05", "5.0"]
    output = shell(checkout, "promptrig pick qrecc prompt_vocab --write 2>/dev/null")
    header, best, *others = (line.split("\t") for line in output.splitlines())
    assert (header[-1], len(others)) == ("learning_rate", 2)
    overrides = read_params(checkout / "params.yaml")[0].overrides
    assert overrides["qrecc"]["prompt_vocab"]["learning_rate"] == float(best[-1])
