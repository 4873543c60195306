"""What release 0.2.0 stored: runs on decoder-only models, searches, workspaces and MLflow."""

import csv
import shutil

import pytest

from promptrig.report.page import read_page
from promptrig.search import Search
from release import usage
from support.checkout import shell

EXPECTED = usage.read_json(usage.HERE / "fixtures/0.2.0/expected.json")


@pytest.fixture
def stored(files):
    return files / "0.2.0"


def copied(stored, name, tmp_path):
    folder = shutil.copytree(stored / name, tmp_path / name)
    usage.shell(folder, "git init -q && git add -A && git commit -qm start")
    return folder


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_gives_the_same_text(files, stored, name):
    assert usage.outputs(stored / name, EXPECTED["texts"]) == EXPECTED["runs"][name]
    printed = usage.command("predict", stored / name, files / "texts.txt").split("\n")[:-1]
    assert printed == [" ".join(each.splitlines()) for each in EXPECTED["runs"][name]["as_trained"]]


@pytest.mark.parametrize("name", EXPECTED["chosen"])
def test_a_search_has_the_winner_that_it_had(stored, name):
    search = Search.open(stored / f"workspace/results/own/searches/{name}/{name}.search.json")
    assert search.chosen == EXPECTED["chosen"][name] and len(search.trials) == 3


def test_its_page_opens(stored):
    page = read_page(stored / "workspace/results/own/pages/data.json")
    assert [each.claim for each in page.sheet.verdicts] == ["data_spc_lora_helps"]


def test_mirroring_keeps_its_mlflow_runs_and_adds_no_copy(stored, tmp_path):
    workspace = copied(stored, "workspace", tmp_path)
    assert "Added 0 runs and 0 tables" in shell(workspace, "promptrig mirror")
    before, after = usage.read_json(stored / "mlflow_runs.json"), usage.mlflow_runs(workspace)
    assert after.keys() == before.keys()
    for run_id, parts in before.items():
        # That release logged a search's and a trial's validation score as `score`.
        if parts["tags"].get("scored_on") == "validation" and "score@0" in parts["points"]:
            parts["points"]["validation_score@0"] = parts["points"].pop("score@0")
        assert parts["tags"].items() <= after[run_id]["tags"].items()
        assert after[run_id] | {"tags": {}} == parts | {"tags": {}}
    assert any("validation_score@0" in run["points"] for run in after.values())


def test_compare_reads_its_runs(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(stored / "workspace")
    with open("results/own/tables/data.csv", newline="") as stream:  # noqa: PTH123
        cells = {(line["row"], line["column"]): line["value"] for line in csv.DictReader(stream)}
    line = usage.command("compare", "lora", "copy_source").splitlines()[2].split("\t")
    expected = [float(cells[row, "rougeL"]) for row in ("lora", "copy_source")]
    assert list(map(float, line[1:3])) == pytest.approx(expected, abs=0.006)


@pytest.mark.slow
def test_dvc_repro_works_with_its_dvc_yaml(stored, tmp_path):
    workspace = copied(stored, "workspace", tmp_path)
    usage.edit_params(workspace, own_methods=["lora"], seeds=[0])
    usage.shell(workspace, "dvc repro")
    assert (workspace / "results/own/tables/recommendations.csv").read_text().count("\n") == 2
    assert usage.read_json(stored / "mlflow_runs.json").keys() < usage.mlflow_runs(workspace).keys()


def test_one_command_gives_an_unsearched_workspace_its_search(stored, tmp_path):
    workspace = copied(stored, "unsearched", tmp_path)
    assert "the stage search_own" in shell(workspace, "promptrig upgrade")
    usage.edit_params(workspace, search={"trials": 2})
    assert "Planned" in shell(workspace, "promptrig stage plan_own")
