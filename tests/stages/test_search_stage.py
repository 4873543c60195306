"""A user's study with a search, stage by stage on a tiny model."""

import csv
import signal
from pathlib import Path

import pytest
from mlflow import MlflowClient

from promptrig.files import read_json, remove, write_json
from promptrig.runs.folder import RunFolder
from promptrig.search import Search
from promptrig.stages import launch
from support.stages import at_step, signalled

RESULTS = Path("results/own")
SEARCH = "search_own@q-spc_prompt_vocab"


@pytest.fixture
def study(stage_project, questions, tiny_bart):
    def prepare(task=(), **params):
        columns = {"file": str(questions), "source": "question", "target": "rewrite", **dict(task)}
        small = {"max_source_length": 24, "max_target_length": 8, "prompt_length": 3, "epochs": 2}
        usual = {
            "profile": "own",
            "own_tasks": {"q": columns | {"backbone": str(tiny_bart)}},
            "own_methods": ["prompt_vocab", "spc_prompt_vocab"],
            "overrides": {"q": {"all": small | {"transfer_steps": 2}}},
            "search": {"trials": 3, "space": {"learning_rate": [0.001, 0.01, 0.1]}},
        }
        write_json(Path("params.yaml"), usual | params)
        assert launch.run(["plan_own"]) == 0
        assert stage("prepare_own@q") == 0

    return prepare


def stage(name):
    path = RESULTS / f"plan/{name}.json"
    return launch.run([read_json(path)["args"]["step"], str(path)])


def build(*kinds):
    for kind in kinds:
        for path in sorted(RESULTS.glob(f"plan/{kind}@*.json")):
            assert stage(path.stem) == 0


def stored(method="spc_prompt_vocab"):
    return Search.open(RESULTS / f"searches/q-{method}/q-{method}.search.json")


def outcome(search):
    return [(trial.settings, trial.history, trial.score) for trial in search.trials]


def test_no_trial_reads_test_data_and_every_method_gets_the_same_steps(study, monkeypatch):
    study(own_methods=["finetune", "lora", "prompt_vocab", "spc_prompt_vocab"])
    (RESULTS / "data/own/q/test.jsonl").unlink()
    steps = []
    for path in RESULTS.glob("plan/search_own@*.json"):
        with monkeypatch.context() as patch:
            taken = at_step(patch, 0, None)
            assert stage(path.stem) == 0
        steps.append(len(taken))
    # A run has 2 epochs of 6 steps. Three trials are whole runs, and so are two finalists.
    assert steps == [5 * 12] * 4
    assert all(not trial.record.metrics for trial in stored().trials)
    assert [t.settings for t in stored().trials] == [
        t.settings for t in stored("prompt_vocab").trials
    ]


def test_an_interrupted_search_repeats_no_step(study, monkeypatch):
    study()
    assert stage(SEARCH) == 0
    expected = outcome(stored())
    remove(Path(".promptrig/trials"))
    with monkeypatch.context() as patch:
        at_step(patch, 15, signalled(signal.SIGTERM))
        assert stage(SEARCH) == 128 + signal.SIGTERM
    remove(RESULTS / "searches")
    taken = at_step(monkeypatch, 0, None)
    assert stage(SEARCH) == 0
    assert len(taken) == 60 - 15 and outcome(stored()) == expected
    assert not list(Path(".promptrig").glob("**/checkpoint-*"))


def test_a_pair_trains_each_of_its_trials_once(study, monkeypatch):
    study(search={"trials": 3}, epochs=1)
    taken = at_step(monkeypatch, 0, None)
    build("search_own")
    plain, with_spc = stored("prompt_vocab").trials, stored().trials
    assert [t.settings for t in plain] == [t.settings for t in with_spc] and len(plain) > 3
    assert len(taken) == 12 * (len(plain) + len(with_spc) + 2 * 2)


def test_a_diverging_trial_does_not_end_the_search(study):
    study(search={"trials": 2, "space": {"learning_rate": [0.01, 1e38]}})
    assert stage(SEARCH) == 0
    assert stored().chosen == {"learning_rate": 0.01} and stored().trials[1].error


@pytest.mark.slow
def test_from_trials_to_verdicts_mlflow_and_transfers(study, with_mlflow):
    space = {
        "learning_rate": {"low": 0.001, "high": 0.1},
        "prompt_length": [2, 4],
        "spc_weight": [0.5],
    }
    study({"domain": "desk"}, search={"trials": 3, "space": space}, seeds=[0, 1], shots=4, margin=1)
    build("search_own", "untuned_own", "train_own", "train_own_domains")
    # A transfer chooses its settings without them.
    for path in RESULTS.glob("data/own/q/domains/*/validation.jsonl"):
        path.unlink()
    build("transfer_own_domains", "own_table")
    assert stage("report") == 0

    chosen = stored().chosen
    for seed in (0, 1):
        spec = RunFolder.open(RESULTS / f"runs/q-spc_prompt_vocab-{seed}").spec
        assert {key: getattr(spec, key) for key in chosen} == chosen
    for path in (found := list(RESULTS.glob("transfers/*/*.search.json"))):
        search = Search.open(path)
        assert search.winner.record.data.rows == {"train": 3, "validation": 1}
        transfer = RunFolder.open(path.with_name(search.spec.name))
        assert transfer.record.training.steps == search.winner.record.training.best_step
        assert transfer.record.data.rows["train"] == 4
    assert len(found) == 2 * 2 * 2

    with (RESULTS / "tables/q_search.csv").open() as stream:
        lines = [line for line in csv.DictReader(stream) if line["search"] == "q-spc_prompt_vocab"]
    assert list(lines[0])[:3] == ["method", "trial", "learning_rate"]
    assert list(lines[0])[-3:] == ["steps", "validation_score", "chosen"]
    (winner,) = (line for line in lines if line["chosen"] == "True")
    assert (len(lines), float(winner["learning_rate"])) == (3, chosen["learning_rate"])
    report = (RESULTS / "report.html").read_text()
    assert "at the searched SPC weight of 0.5" in report and "against its learning rate" in report

    client = MlflowClient("sqlite:///mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("promptrig").experiment_id])
    (parent,) = (run.info for run in runs if run.info.run_name == "q-spc_prompt_vocab-search")
    children = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.run_id]
    assert sorted(float(run.data.params["learning_rate"]) for run in children) == [0.001, 0.01, 0.1]
