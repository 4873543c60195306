"""A run says when its training failed."""

import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from promptrig import export_run
from promptrig.evaluation import health
from support.engine import (
    SOURCES,
    TARGETS,
    backbone,
    outputs_without_promptrig,
    prepare,
    run,
    spec_of,
)
from support.tiny import END, START

PAIRS = list(zip(SOURCES, TARGETS, strict=True))
LETTER = 90
MEMORISE = {"metric": "accuracy", "epochs": 80, "learning_rate": 0.005, "max_new_tokens": 16}


def kinds(warnings):
    return [health.summary(warning) for warning in warnings]


def favouring(token, folder):
    """A BART that always wants this token, and next to it a letter."""
    model = AutoModelForSeq2SeqLM.from_pretrained(backbone("bart"))
    model.final_logits_bias[0, token] = 50
    model.final_logits_bias[0, LETTER] += 25
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(backbone("bart")).save_pretrained(folder)
    return str(folder)


def test_a_run_that_learned_its_task_has_no_warning(tmp_path):
    data = prepare(tmp_path / "data", PAIRS, PAIRS)
    done = run(spec_of("bart", "finetune", **MEMORISE), data, tmp_path / "run")
    assert done.record.metrics["accuracy"] == 100
    assert done.record.warnings == []


def test_a_run_that_learned_nothing_is_set_against_the_untuned_models_own_score(tmp_path):
    guesses = run(spec_of("t5", "untuned"), prepare(tmp_path / "a", PAIRS), tmp_path / "untuned")
    # Half of the targets are what the untuned model says.
    pairs = [(row["source"], row["prediction"]) for row in guesses.predictions()[:3]] + PAIRS[3:]
    spec = spec_of("t5", "lora", metric="accuracy", learning_rate=1e-12)
    done = run(spec, prepare(tmp_path / "b", pairs), tmp_path / "run")
    assert done.record.warnings[0] == (
        "No better than the untuned model: accuracy 50.00 against 50.00 on 6 test examples."
    )
    assert health.NO_BETTER_THAN_BASELINE not in kinds(done.record.warnings)


@pytest.mark.parametrize(
    ("token", "metric", "problem"),
    [
        (END, "rouge2", health.EMPTY),
        (LETTER, "rouge2", health.CUT_OFF),
        (LETTER, "f1", health.NOT_LABELS),
    ],
)
def test_bad_outputs_are_counted(tmp_path, token, metric, problem):
    spec = spec_of(
        "bart",
        "lora",
        backbone=favouring(token, tmp_path / "model"),
        metric=metric,
        labels=metric == "f1",
    )
    pairs = [(source, "yes" if len(source) % 2 else "no") for source, _ in PAIRS]
    done = run(spec, prepare(tmp_path / "data", pairs), tmp_path / "run")
    expected = [health.NO_BETTER_THAN_UNTUNED, health.NO_BETTER_THAN_BASELINE, problem]
    assert kinds(done.record.warnings) == expected
    assert "6 of 6" in done.record.warnings[-1]


def test_exact_match_on_free_text_expects_no_labels(tmp_path):
    data = prepare(tmp_path / "data", PAIRS[:3], test=PAIRS[3:])
    done = run(spec_of("t5", "lora", metric="accuracy"), data, tmp_path / "run")
    assert health.CUT_OFF in kinds(done.record.warnings)
    assert health.NOT_LABELS not in kinds(done.record.warnings)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("method", ["finetune", "lora"])
def test_a_bart_that_wants_its_start_token_again_writes_text(tmp_path, method, beams):
    """As BART-large does after fine-tuning, at the position after the forced <s>."""
    model = favouring(START, tmp_path / "model")
    spec = spec_of("bart", method, backbone=model, num_beams=beams, max_new_tokens=2)
    done = run(spec, prepare(tmp_path / "data", PAIRS), tmp_path / "run")
    outputs = [row["prediction"] for row in done.predictions()]
    assert all(outputs)
    if beams > 1:
        exported = export_run(done.path, tmp_path / "export")
        assert outputs_without_promptrig(SOURCES, [exported]) == [outputs]


@pytest.mark.parametrize(
    ("training", "validation", "expected"),
    [
        ([3, 2, 1, 1], [3, 1.2, 1.195], []),
        # Overfitting, which the best checkpoint mends.
        ([3, 1, 0.5, 0.1], [3, 1, 2.5], []),
        # One hard batch at the end.
        ([1] * 39 + [4], [3, 1, 1], []),
        ([0.01, 0.002], [3, 0.004, 0.001], []),
        ([3, 2, 1, 1], [3, 1.2, 1.1], [health.STILL_IMPROVING]),
        ([3, 1, 1, 6], [3, 1, 6], [health.DIVERGED]),
        ([3, 3, 3, 3], [2, 3.5, 3], [health.DIVERGED]),
        # A transfer has no validation.
        ([1, 4], [], [health.DIVERGED]),
        ([], [], []),
    ],
)
def test_curves(training, validation, expected):
    history = [{"cross_entropy": loss} for loss in training]
    history += [{"validation_cross_entropy": loss} for loss in validation]
    assert kinds(health.curve_warnings(history)) == expected
