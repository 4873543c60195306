"""What tells runs apart in MLflow, and what leads from one to another."""

import json
import subprocess

from promptrig.files import write_jsonl
from promptrig.tracking.mirror import mirror_runs, mirror_searches, mirror_table
from promptrig.tracking.rebuild import mirror_everything
from support.checkout import shell
from tracking.support import EXAMPLE, finished_run, finished_search, starting_record, table_listing

NAME, PARENT = "qrecc-spc_prompt_vocab-0", "mlflow.parentRunId"


def names(view):
    """Oldest first."""
    return [run.info.run_name for run in reversed(view.runs())]


def loaded(view, run):
    table = view.client.load_table(run.info.experiment_id, "predictions.json", [run.info.run_id])
    return table.to_dict("records")


def test_a_run_names_its_score_its_data_and_the_commit_that_it_ran_on(project, view):
    commit = "git commit -q --allow-empty -m step && git rev-parse HEAD"
    subprocess.run(["git", "init", "-q"], check=True)
    _, before, _ = (
        shell(project, commit, GIT_COMMITTER_DATE=f"@{time} +0000").strip()
        for time in (1_700_000_000, 1_700_000_100, 1_700_000_300)
    )
    scores = {"rouge2": 1.0, "rougeL": 2.0}
    mirror_runs([finished_run(project, started=1_700_000_200, metric="rougeL", metrics=scores)])
    run = view.only_run()
    assert run.data.metrics["score"] == run.data.metrics[min(run.data.metrics)] == 2.0
    assert [each.dataset.name for each in run.inputs.dataset_inputs] == ["Made-up questions"]
    assert run.data.tags["mlflow.source.git.commit"] == before
    first, second = view.client.get_metric_history(run.info.run_id, "cross_entropy")
    assert run.info.start_time < first.timestamp < second.timestamp <= run.info.end_time
    (row,) = loaded(view, run)
    assert (row["source"], row["prediction"]) == (EXAMPLE["source"], "né")
    assert row["reference"] == EXAMPLE["reference"] and row["reference"] in row["example"]


def test_runs_on_analogies_share_their_examples_whatever_their_prompts(project, view):
    for seed, prompt in enumerate(("a : b :: c : <mask>", "a is to b as c is to")):
        run = finished_run(project, seed=seed)
        (run.path / "predictions.jsonl").unlink()
        row = {"source": prompt, "reference": "d", "position": "D", "terms": list("abcd")}
        write_jsonl(run.path / "predictions.pa.jsonl", [row | {"prediction": "e"}])
        mirror_runs([run])
    examples = [row["example"] for run in view.runs() for row in loaded(view, run)]
    assert examples == ["[pa] Reference: d\nInput: a : b :: c : x"] * 2


def test_a_later_run_of_one_name_says_what_differs_and_keeps_its_name(project, view):
    changes = [{}, {"prompt_length": 120}, {"code": "ed17ed"}, {"profile": "small", "epochs": 9}]
    changes += [{"prompt_length": 120, "code": "ed17ed"}, {"prompt_length": 120}]
    for started, settings in enumerate(changes, 1):
        mirror_runs([finished_run(project, started=started, **settings)])
    key = starting_record(**changes[4]).key[:6]
    suffixes = ["", " (code=ed17ed)", " (profile=small)", f" (prompt_length=120, key={key})"]
    assert names(view) == [NAME + each for each in (*suffixes, " (prompt_length=120)")]
    assert len(view.runs(f"tags.name = '{NAME}'")) == 5


def test_an_older_store_s_namesakes_are_told_apart_without_their_folders(project, view):
    experiment = view.client.create_experiment("promptrig", (project / "mlartifacts").as_uri())
    for length in (5, 120):
        old = view.client.create_run(experiment, length, {"key": f"k{length}"}, NAME).info.run_id
        for key, value in {"prompt_length": length, "metric": "f1"}.items():
            view.client.log_param(old, key, value)
        view.client.log_metric(old, "f1", length / 2)
        folder = finished_run(project / "elsewhere").path
        for name in ("run.json", "predictions.jsonl"):
            view.client.log_artifact(old, folder / name)
        view.client.set_terminated(old)
    mirror_everything()
    assert names(view) == [NAME, f"{NAME} (prompt_length=120)"]
    assert [run.data.metrics["score"] for run in view.runs()] == [60, 2.5]
    assert all(run.inputs.dataset_inputs and len(loaded(view, run)) == 1 for run in view.runs())


def test_a_transfer_and_its_search_stay_under_their_source(project, view):
    source = finished_run(project)
    moved = {"kind": "transfer", "source_task": "xsum", "shots": 4, "source": source.key}
    transfer = finished_run(project, started=2000, under="transfers", **moved)
    mirror_runs([source, transfer])
    mirror_searches([finished_search(**moved)])
    for _ in range(2):
        (top,) = view.runs("tags.kind = 'main'")
        children = view.runs(f"tags.`{PARENT}` = '{top.info.run_id}'")
        assert [run.data.tags["kind"] for run in children] == ["transfer", "search"]
        trials = view.runs(f"tags.`{PARENT}` = '{children[1].info.run_id}'")
        assert [run.data.metrics["validation_score"] for run in (children[1], *trials)] == [
            21,
            21,
            20,
        ]
        # Trained again, the source is another MLflow run.
        runs = [finished_run(project, started=3000), transfer]
        mirror_table(table_listing(project, runs), runs)


def test_mirroring_a_search_again_keeps_its_runs(view):
    mirror_searches([finished_search()])
    before = {run.info.run_id for run in view.runs()}
    mirror_searches([finished_search()])
    assert {run.info.run_id for run in view.runs()} == before and len(before) == 3


def test_each_version_of_a_table_finds_its_own_runs(project, view):
    shared = finished_run(project, method="finetune", prompt_length=None)
    for length in (5, 120):
        runs = [shared, finished_run(project, started=length, prompt_length=length)]
        mirror_table(table_listing(project, runs), runs)
    found = {
        table.info.run_name: {run.info.run_name for run in view.runs(table.data.tags["runs"])}
        for table in view.tables()
    }
    assert found == {
        "spc_table2": {"qrecc-finetune-0", NAME},
        "spc_table2 (prompt_length=120)": {"qrecc-finetune-0", f"{NAME} (prompt_length=120)"},
    }
    saved = view.client.get_experiment_by_name("promptrig").tags["mlflow.sharedViewState.scores"]
    columns = json.loads(json.loads(saved)["state"])["selectedColumns"]
    assert columns[:4] == [
        "metrics.`score`",
        "metrics.`validation_score`",
        "params.`prompt_length`",
        "tags.`metric`",
    ]


def test_a_long_table_is_described_by_its_first_whole_rows(project, view):
    rows = " |\n| ".join(f"row {number}" for number in range(900))
    mirror_table(table_listing(project, [], rows), [])
    text = view.tables()[0].data.tags["mlflow.note.content"]
    assert len(text) <= 5000 and "| row 300 |" in text
    assert text.endswith(" |\n\nThe rest is in the Markdown file under Artifacts.")


def test_a_search_and_its_seeds_lead_to_each_other(project, view):
    mirror_searches([finished_search()])
    runs = [finished_run(project, seed=seed, learning_rate=0.3) for seed in (0, 1)]
    runs.append(finished_run(project, seed=2, learning_rate=0.5))
    mirror_table(table_listing(project, runs), runs)
    (search,) = view.runs("tags.kind = 'search'")
    seeds = view.runs(f"tags.search = '{search.info.run_id}' and tags.kind = 'main'")
    assert sorted(run.data.tags["seed"] for run in seeds) == ["0", "1"]
    assert f"runs/{search.info.run_id})" in seeds[0].data.tags["mlflow.note.content"]
    assert "The runs with its settings (2)" in search.data.tags["mlflow.note.content"]
    assert {run.data.tags["kind"] for run in view.runs("metrics.score > 0")} == {"main"}


def test_a_run_that_does_not_train_shows_no_settings_of_training(project, view):
    mirror_runs([finished_run(project, method="untuned", family="untuned", loss=None, epochs=0)])
    assert not {"learning_rate", "batch_size", "warmup"} & view.only_run().data.params.keys()
    assert (
        "test data" in view.client.get_experiment_by_name("promptrig").tags["mlflow.note.content"]
    )
