"""Whole runs: the transfer protocol, and what a run says or leaves behind when it cannot go on."""

import pytest
from safetensors.torch import load_file

from promptrig import load_run
from promptrig.errors import UserError
from promptrig.models.packed.model import PackedModel
from promptrig.runs.model import build_model
from support.engine import assert_close, prepare, run, spec_of

PAIRS = [(f"source {i}", f"t{i}") for i in range(30)]
QUICK = {"max_new_tokens": 3, "learning_rate": 0.01}


def stored(folder):
    return load_file(folder.path / "weights.safetensors")


@pytest.fixture(scope="module")
def source_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    data = prepare(folder / "data", [("one", "eins"), ("two", "zwei")], [("three", "drei")])
    return run(spec_of("bart", "prompt_decoder", spc=True, epochs=2, **QUICK), data, folder / "run")


@pytest.fixture
def target(tmp_path):
    folder = prepare(tmp_path / "data", PAIRS, [("held", "out")], [("test", "only")])
    (folder / "validation.jsonl").unlink()
    return folder


@pytest.fixture
def calls(monkeypatch):
    """The sources and the weights of every computation of a loss."""
    seen, forward = [], PackedModel.forward

    def spy(model, sources, targets):
        weights = {name: w.detach().clone() for name, w in model.trained_weights().items()}
        seen.append(([source.tobytes() for source in sources], weights))
        return forward(model, sources, targets)

    monkeypatch.setattr(PackedModel, "forward", spy)
    return seen


def test_every_method_sees_the_same_shots_and_nothing_else(target, tmp_path, calls):
    def shots(method, **settings):
        calls.clear()
        spec = spec_of("bart", method, shots=4, epochs=2, **QUICK, **settings)
        spec = spec.model_copy(update={"kind": "transfer"})
        record = run(spec, target, tmp_path / "run").record
        assert (record.data.rows["train"], record.training.examples_seen) == (4, 8)
        assert len(calls) == 2
        return {source for sources, _ in calls for source in sources}

    chosen = shots("finetune")
    training = build_model(spec_of("bart", "untuned")).tokenizer.sources(
        [text for text, _ in PAIRS]
    )
    assert len(chosen) == 4 and chosen < {source.tobytes() for source in training}
    assert shots("prompt_decoder", spc=True) == shots("prefix_both") == chosen
    assert shots("finetune", seed=1) != chosen


def test_a_transfer_starts_from_the_source_weights(source_run, target, tmp_path, calls):
    spec = source_run.spec.model_copy(update={"kind": "transfer", "shots": 4})
    transfer = run(spec, target, tmp_path / "run", source_run)
    assert_close(calls[0][1], stored(source_run), 0)
    assert not any(stored(transfer)[name].equal(old) for name, old in stored(source_run).items())


def test_zero_shot_changes_no_weight(source_run, target, tmp_path, calls):
    spec = source_run.spec.model_copy(update={"kind": "transfer", "shots": 0, "epochs": 0})
    (target / "train.jsonl").unlink()
    assert_close(stored(run(spec, target, tmp_path / "run", source_run)), stored(source_run), 0)
    assert not calls


def test_no_shots_make_no_steps_whatever_the_epochs(source_run, target, tmp_path):
    spec = source_run.spec.model_copy(update={"kind": "transfer", "shots": 0})
    assert_close(stored(run(spec, target, tmp_path / "run", source_run)), stored(source_run), 0)


def test_spc_heads_fit_a_task_of_other_lengths(source_run, target, tmp_path, calls):
    lengths = {"max_source_length": 50, "max_target_length": 6}
    run(
        source_run.spec.model_copy(update={"kind": "transfer", "shots": 4, **lengths}),
        target,
        tmp_path / "r",
        source_run,
    )
    old, new = stored(source_run), calls[0][1]
    assert new["spc.x_map"].shape == (11, 50)
    assert_close(new["spc.x_map"][:, :32], old["spc.x_map"][:11], 0)
    assert_close(new["spc.y_map"], old["spc.y_map"][:11, :11], 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"prompt_length": 6}, "another method's or size's"), ({"shots": 31}, "has 30 to train on")],
)
def test_an_impossible_transfer_is_refused(change, cause, source_run, target, tmp_path):
    spec = source_run.spec.model_copy(update={"kind": "transfer", "shots": 4} | change)
    with pytest.raises(UserError, match=cause):
        run(spec, target, tmp_path / "run", source_run)


def test_a_diverged_run_has_no_model_and_neither_has_its_transfer(tmp_path):
    spec = spec_of("bart", "finetune", learning_rate=1e30, epochs=3)
    source = run(spec, data := prepare(tmp_path / "data", PAIRS[:2]), tmp_path / "run")
    moved = spec.model_copy(update={"kind": "transfer", "shots": 1, "learning_rate": 1e-4})
    for failed in (source, run(moved, data, tmp_path / "moved", source)):
        assert failed.record.error and {row["prediction"] for row in failed.predictions()} == {""}
        with pytest.raises(UserError, match="has no model"):
            load_run(failed.path)


def test_a_run_says_that_its_sources_were_shortened(tmp_path):
    spec = spec_of("bart", "prompt_encoder", max_source_length=1024, **QUICK)
    data = prepare(tmp_path / "data", [("x" * 1018, "cut"), ("x" * 1017, "fits")], test=PAIRS[:1])
    record = run(spec, data, tmp_path / "run").record
    assert "truncated at 1019 tokens" in record.notes[0]
    assert record.data.truncated == {"train sources": 1}
