import shutil

import pytest

from promptrig.errors import UserError
from promptrig.files import read_json, write_json
from promptrig.tracking.experiment import Experiment
from promptrig.tracking.mirror import mirror_runs, mirror_table
from tracking.support import RUN_FILES, finished_run, table_listing


def names(runs):
    return sorted(run.info.run_name for run in runs)


def test_a_run_shows_its_settings_curves_scores_and_files_but_no_weights(project, view):
    mirror_runs([finished_run(project, learning_rate=1e-5)])
    run = view.only_run()
    assert (run.info.run_name, run.info.status) == ("qrecc-spc_prompt_vocab-0", "FINISHED")
    assert (run.info.start_time, run.info.end_time) == (1_000_000, 1_060_000)
    assert float(run.data.params["learning_rate"]) == 1e-5
    assert run.data.params["num_beams"] == "1"
    assert "lora_rank" not in run.data.params
    assert view.curve(run, "cross_entropy") == [(1, 3.5), (2, 2.5)]
    assert view.curve(run, "spc_loss") == [(1, 0.5), (2, 0.25)]
    assert view.curve(run, "validation_cross_entropy") == [(0, 4.0), (2, 3.0)]
    scores = {"rouge2": 41.5, "validation_rouge2": 40.0, "baseline_rouge2": 30.0}
    assert scores.items() <= run.data.metrics.items()
    assert view.files(run) == RUN_FILES


def test_tags_pick_a_method_with_and_without_spc(project, view):
    methods = ("prompt_vocab", "spc_prompt_vocab", "spc_finetune")
    runs = [finished_run(project, method=method, seed=s) for method in methods for s in (0, 1)]
    mirror_runs([*runs, finished_run(project, task="xsum", kind="length", under="sweeps")])
    pair = view.runs("tags.pair = 'prompt_vocab' and tags.task = 'qrecc' and tags.seed = '1'")
    assert names(pair) == ["qrecc-prompt_vocab-1", "qrecc-spc_prompt_vocab-1"]
    assert names(view.runs("tags.kind = 'length'")) == ["xsum-spc_prompt_vocab-length_100-0"]
    condition = "tags.paper = 'spc' and tags.profile = 'demo' and tags.method = 'spc_finetune'"
    assert len(view.runs(condition)) == 2


def test_mirroring_again_searches_once_and_writes_nothing(project, view, monkeypatch):
    runs = [finished_run(project, seed=seed) for seed in range(3)]
    mirror_runs(runs + runs)
    assert len(view.runs()) == 3
    before, searches = (project / "mlflow.db").read_bytes(), []
    search = type(view.client).search_runs

    def counted(*arguments, **options):
        searches.append(arguments)
        return search(*arguments, **options)

    monkeypatch.setattr(type(view.client), "search_runs", counted)
    mirror_runs(runs)
    assert len(searches) == 1
    assert (project / "mlflow.db").read_bytes() == before


def test_two_prompt_lengths_are_two_runs(project, view):
    for length in (100, 120, 100):
        mirror_runs([finished_run(project, prompt_length=length)])
    assert view.lengths() == [100, 120]


def test_only_a_later_training_replaces_a_finished_run(project, view):
    for started, score in ((1000, 1.0), (3000, 3.0), (2000, 2.0)):
        mirror_runs([finished_run(project, started=started, metrics={"rouge2": score})])
    assert view.only_run().data.metrics["rouge2"] == 3.0


def test_an_interrupted_copy_is_replaced(project, view, monkeypatch, capsys):
    def full_disk(*_):
        raise OSError("No space left on device")

    run = finished_run(project)
    with monkeypatch.context() as patch:
        patch.setattr(Experiment, "attach", full_disk)
        mirror_runs([run])
    assert "No space left on device" in capsys.readouterr().err
    mirror_runs([run])
    assert view.only_run().info.status == "FINISHED"
    assert "run.json" in view.files(view.only_run())


def test_deleted_artifacts_come_back(project, view):
    run = finished_run(project)
    mirror_runs([run])
    shutil.rmtree(project / "mlartifacts")
    mirror_runs([run])
    assert "run.json" in view.files(view.only_run())


def test_a_deleted_experiment_stays_deleted(project, view, capsys):
    mirror_runs([finished_run(project)])
    view.client.delete_experiment(deleted := view.only_run().info.experiment_id)
    mirror_runs([finished_run(project, seed=1)])
    assert view.client.get_experiment(deleted).lifecycle_stage == "deleted"
    assert "was deleted. Name another in MLFLOW_EXPERIMENT_NAME" in capsys.readouterr().err


def test_metric_names_that_mlflow_refuses_are_spelt_out(project, view):
    metrics = {"pa/accuracy": 1.0, "pa+sa/accuracy": 2.0, "hits@1": 3.0, "f1 (%)": 4.0}
    mirror_runs([finished_run(project, metrics=metrics)])
    shown = {"pa/accuracy": 1.0, "pa_plus_sa/accuracy": 2.0, "hits_at_1": 3.0, "f1 ___": 4.0}
    assert shown.items() <= view.only_run().data.metrics.items()


def test_a_curve_longer_than_one_batch_is_whole(project, view):
    history = [{"step": step, "epoch": 0, "cross_entropy": 1 / step} for step in range(1, 1502)]
    mirror_runs([finished_run(project, history)])
    assert view.curve(view.only_run(), "cross_entropy") == [(s, 1 / s) for s in range(1, 1502)]


def test_a_table_stands_apart_from_the_runs_once_for_each_content(project, view):
    runs = [finished_run(project)]
    for cell in ("41.5", "41.5", "50.0"):
        mirror_table(table_listing(project, runs, cell), runs)
    assert len(view.runs()) == 1
    latest, first = view.tables()
    assert first.info.run_name == latest.data.tags["name"] == "spc_table2"
    assert latest.info.run_name == f"spc_table2 (key={latest.data.tags['key'][:6]})"
    assert view.files(latest) == {"spc_table2.md", "spc_table2.svg", "spc_table2.json"}
    assert "50.0" in latest.data.tags["mlflow.note.content"]
    assert latest.data.tags["kind"] == "table"
    assert not latest.data.metrics and not latest.data.params


def test_a_listing_of_a_later_format_is_refused(project):
    listing = table_listing(project, [])
    write_json(listing, read_json(listing) | {"format": 2})
    with pytest.raises(UserError, match="format 2"):
        mirror_table(listing, [])


def test_the_experiment_can_be_named(project, view, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine")
    mirror_runs([finished_run(project)])
    assert (len(view.runs(experiment="mine")), view.runs()) == (1, [])
