import pytest

from promptrig.errors import UserError
from promptrig.tracking import live
from promptrig.tracking.live import watched
from promptrig.tracking.mirror import mirror_runs
from tracking.support import HISTORY, finished_run, free_port, python, starting_record, wait_for

SHORT_RUN = """
import sys
from promptrig.tracking.live import watched
from tracking.support import HISTORY, finished_run, starting_record
with watched(starting_record(), HISTORY) as watcher:
    watcher.finish(finished_run("."))
assert "mlflow" not in sys.modules
"""


@pytest.fixture
def long_runs(monkeypatch):
    monkeypatch.setattr(live, "FIRST_UPDATE_SECONDS", 0)
    monkeypatch.setattr(live, "SECONDS_BETWEEN_UPDATES", 0.02)


def showing(view, loss):
    return wait_for(lambda: view.runs(f"metrics.cross_entropy = {loss}"))[0]


def test_a_short_run_never_imports_mlflow(tmp_path):
    assert python(SHORT_RUN, tmp_path).wait() == 0
    assert not (tmp_path / "mlflow.db").exists()


def test_curves_show_while_it_trains_and_it_stays_one_run(project, view, long_runs):
    history = HISTORY[:2]
    with watched(starting_record(), history) as watcher:
        early = showing(view, 3.5)
        assert early.info.status == "RUNNING" and "rouge2" not in early.data.metrics
        history.append(HISTORY[2])
        showing(view, 2.5)
        folder = finished_run(project)
        watcher.finish(folder)
    mirror_runs([folder])
    run = view.only_run()
    assert (run.info.run_id, run.info.status) == (early.info.run_id, "FINISHED")
    assert view.curve(run, "cross_entropy") == [(1, 3.5), (2, 2.5)]
    assert view.curve(run, "validation_cross_entropy") == [(0, 4.0), (2, 3.0)]
    assert (run.data.metrics["rouge2"], run.data.tags["device"]) == (41.5, "abacus")
    assert "predictions.jsonl" in view.files(run)


def test_a_short_run_that_fails_is_shown_without_scores(view):
    record = starting_record()
    with pytest.raises(UserError, match="disk"), watched(record, HISTORY):
        record.metrics = {"rouge2": 1.0}
        raise UserError("The disk is full.")
    run = view.only_run()
    assert run.info.status == "FAILED" and "disk is full" in run.data.tags["error"]
    assert set(run.data.metrics) == {"cross_entropy", "spc_loss", "validation_cross_entropy"}


def test_a_run_started_again_after_an_interrupt_is_one_run(project, view, long_runs):
    with pytest.raises(KeyboardInterrupt), watched(starting_record(started=1), HISTORY[:2]):
        showing(view, 3.5)
        raise KeyboardInterrupt
    assert view.only_run().info.status == "KILLED"
    with watched(starting_record(started=2), HISTORY) as watcher:
        showing(view, 2.5)
        watcher.finish(finished_run(project, started=2))
    assert view.only_run().info.status == "FINISHED"
    assert view.curve(view.only_run(), "cross_entropy") == [(1, 3.5), (2, 2.5)]


@pytest.mark.parametrize("watched_again", [True, False])
def test_a_resumed_run_keeps_its_id_and_shows_each_point_once(
    watched_again, project, view, long_runs
):
    with pytest.raises(UserError), watched(starting_record(), HISTORY[:2]):
        first = showing(view, 3.5).info.run_id
        raise UserError("The disk is full.")
    if watched_again:
        with watched(starting_record(), HISTORY) as watcher:
            assert showing(view, 2.5).info.status == "RUNNING"
            watcher.finish(finished_run(project))
    mirror_runs([finished_run(project)])
    run = view.only_run()
    assert (run.info.run_id, run.info.status) == (first, "FINISHED")
    assert view.curve(run, "cross_entropy") == [(1, 3.5), (2, 2.5)]
    assert "error" not in run.data.tags and run.data.tags["device"] == "abacus"


def test_a_run_deleted_while_it_trains_ends_whole(project, view, long_runs):
    with watched(starting_record(), HISTORY) as watcher:
        view.client.delete_run(showing(view, 2.5).info.run_id)
        watcher.finish(finished_run(project))
    assert view.curve(view.only_run(), "cross_entropy") == [(1, 3.5), (2, 2.5)]


def test_a_server_that_is_down_hides_no_error(project, monkeypatch, long_runs, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(ZeroDivisionError), watched(starting_record(), HISTORY):
        wait_for(lambda: "Warning" in capsys.readouterr().err)
        raise ZeroDivisionError
    assert capsys.readouterr().err == ""


@pytest.mark.slow
def test_real_trainings_are_shown_and_a_non_finite_loss_fails_its_run(project, view):
    from promptrig.runs.runner import Runner
    from promptrig.scoring import Scorer
    from promptrig.tasks.text import TextTask
    from support.engine import SOURCES, TARGETS, prepare, spec_of

    pairs = list(zip(SOURCES, TARGETS, strict=True))
    data = prepare(project / "data", pairs, pairs)

    def train(**settings):
        spec = spec_of("t5", "finetune", spc=False, epochs=3, **settings)
        runner = Runner(TextTask(data, spec), "code")
        with watched(runner.record, runner.history) as watcher:
            run = Scorer([data]).judged(runner.run(project / f"run{spec.seed}"), spec)
            watcher.finish(run)
        return run

    folder = train(seed=0)
    mirror_runs([folder])
    run = view.only_run()
    assert folder.record.metrics.items() <= run.data.metrics.items()
    assert run.data.metrics["score"] == folder.record.metrics["rouge2"]
    assert [step for step, _ in view.curve(run, "cross_entropy")] == [1, 2, 3]
    assert {"best_step", "trainable_parameters", "validation_rouge2"} <= set(run.data.metrics)
    assert {"device", "data_hash", "version.torch"} <= set(run.data.tags)
    mirror_runs([diverged := train(seed=1, learning_rate=1e30)])
    (failed,) = view.runs("tags.seed = '1'")
    mirror_runs([diverged])
    assert [each.info for each in view.runs("tags.seed = '1'")] == [failed.info]
    assert "not finite" in failed.data.tags["error"]
    assert failed.info.status == "FAILED" and "rouge2" not in failed.data.metrics


def test_the_score_of_a_run_that_was_logged_live_is_its_first_metric(project, view, monkeypatch):
    monkeypatch.setattr("promptrig.tracking.live.FIRST_UPDATE_SECONDS", 0)
    with watched(starting_record(), HISTORY) as watcher:
        wait_for(lambda: view.runs("metrics.cross_entropy > 0"))
        watcher.finish(finished_run(project))
    assert next(iter(view.client.get_run(view.only_run().info.run_id).data.metrics)) == "score"
