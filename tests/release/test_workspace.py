"""A workspace that release 0.1.0 built goes on with its own dvc.yaml and its MLflow store."""

import csv
import shutil

import pytest
import yaml

from promptrig.plan.pipeline import pipeline_text
from release import usage
from support.checkout import shell


@pytest.fixture
def workspace(files, tmp_path):
    folder = shutil.copytree(files / "workspace", tmp_path / "workspace")
    usage.shell(folder, "git init -q && git add -A && git commit -qm start")
    return folder


def assert_mlflow_is_whole(files, workspace):
    """Later code may add to an old run, but must not drop or change any part of it."""
    before, after = usage.read_json(files / "mlflow_runs.json"), usage.mlflow_runs(workspace)
    assert before and before.keys() <= after.keys()
    for run_id, parts in before.items():
        for part, values in parts.items():
            assert {key: after[run_id][part].get(key) for key in values} == values, part


def table(workspace):
    with (workspace / "results/own/tables/data.csv").open(encoding="utf-8", newline="") as stream:
        reader = csv.DictReader(stream)
        return {(line["row"], line["column"]) for line in reader}, reader.fieldnames


def test_its_runs_give_the_same_text(files, expected):
    for name, outputs in expected["workspace"].items():
        assert usage.outputs(files / "workspace" / name, expected["texts"]) == outputs, name


def test_mirroring_keeps_its_mlflow_runs_and_adds_no_copy(files, workspace):
    usage.shell(workspace, "promptrig mirror")
    assert_mlflow_is_whole(files, workspace)
    after = usage.mlflow_runs(workspace)
    assert len(after) == len(usage.read_json(files / "mlflow_runs.json"))
    for run in (run for run in after.values() if run["tags"]["kind"] != "table"):
        assert run["points"]["score@0"] == run["points"]["rouge2@0"]
        assert "predictions.json" in run["artifacts"]
        if run["tags"]["kind"] == "transfer":
            assert (
                after[run["tags"]["mlflow.parentRunId"]]["tags"]["key"] == run["tags"]["init_from"]
            )


@pytest.mark.slow
def test_dvc_repro_works_with_its_old_dvc_yaml(files, expected, workspace):
    cells, columns = table(workspace)
    # One more method gives each kind of stage work, even if the old results are still valid.
    usage.edit_params(workspace, own_methods=["lora", "spc_lora", "finetune"])
    usage.shell(workspace, "dvc repro")
    assert (workspace / "dvc.yaml").read_text() == (files / "workspace/dvc.yaml").read_text()
    new_cells, new_columns = table(workspace)
    assert cells < new_cells and new_columns[: len(columns)] == columns
    assert "finetune" in (workspace / "results/own/report.html").read_text(encoding="utf-8")
    for method in ("spc_lora", "finetune"):
        run = workspace / f"results/own/runs/data-{method}-0"
        assert any(usage.outputs(run, expected["texts"])["as_trained"])
    again = usage.shell(workspace, "dvc repro").splitlines()
    assert [line for line in again if line.startswith("Running")] == ["Running stage 'plan':"]
    assert_mlflow_is_whole(files, workspace)


def test_one_command_brings_it_up_to_a_search_and_keeps_a_user_s_edits(workspace):
    pipeline = workspace / "dvc.yaml"
    pipeline.write_text(pipeline.read_text() + "\n  # Ours.\n  mine:\n    cmd: echo done\n")
    usage.edit_params(workspace, search={"trials": 2})
    assert "`promptrig upgrade` adds them" in shell(workspace, "promptrig stage plan_own", 2)
    assert "the stage search_own" in shell(workspace, "promptrig upgrade")
    stages, current = (
        yaml.safe_load(each)["stages"] for each in (pipeline.read_text(), pipeline_text(False))
    )
    assert stages.pop("mine") == {"cmd": "echo done"} and "# Ours." in pipeline.read_text()
    assert unordered(stages) == unordered(current)
    assert "up to date" in shell(workspace, "promptrig upgrade && promptrig stage plan_own")


def unordered(stages):
    return {
        name: {
            key: sorted(map(str, value)) if key in ("deps", "outs") else value
            for key, value in stage.items()
        }
        for name, stage in stages.items()
    }


@pytest.mark.slow
def test_an_upgraded_workspace_searches(workspace):
    shell(workspace, "promptrig upgrade")
    shell(workspace, "dvc exp run -S search.trials=2 -S 'own_methods=[lora]'")
    assert len((workspace / "results/own/tables/data_search.csv").read_text().splitlines()) > 2
