"""A run that has plainly failed to learn stops, and no other does."""

import math

import numpy as np
import pytest
from scipy.stats import entropy

from promptrig.claims.verdicts import footnotes
from promptrig.evaluation import health
from promptrig.specs import TrainingSpec
from promptrig.training.giving_up import guessing_loss, unbeaten_loss
from support.engine import SOURCES, TARGETS, prepare, run, spec_of
from support.stages import long_spec, planned, result, run_stage, stop_at, uninterrupted

SPEC = TrainingSpec(warmup=0.1, give_up_share=0.1)
STEPS = 100


def stops_at(loss_at, guessing=math.inf, spec=SPEC):
    curve = [(step, loss_at(step)) for step in range(0, STEPS + 1, 2)]
    verdicts = (unbeaten_loss(curve[:n], guessing, spec, STEPS) for n in range(1, len(curve) + 1))
    return next((step for (step, _), found in zip(curve, verdicts, strict=True) if found), None)


@pytest.mark.parametrize(
    ("loss_at", "guessing", "step"),
    [
        pytest.param(lambda n: 5, math.inf, 20, id="flat"),
        pytest.param(lambda n: 5 + n, math.inf, 20, id="rising"),
        pytest.param(lambda n: max(15 - n / 2, 0.69), 0.69, 40, id="learns only the labels"),
        pytest.param(lambda n: 15 * 0.99**n, 0.69, None, id="slow, but on its way"),
        pytest.param(lambda n: max(15 - n, 0.6), 0.69, None, id="level, and beats guessing"),
        pytest.param(lambda n: max(5 - n, 4), math.inf, None, id="level, and beats its start"),
        pytest.param(lambda n: 5 if n < 18 else 3, math.inf, None, id="late"),
    ],
)
def test_the_rule(loss_at, guessing, step):
    assert stops_at(loss_at, guessing) == step
    assert stops_at(loss_at, guessing, TrainingSpec(warmup=0.1)) is None


def test_guessing_costs_the_entropy_of_the_labels():
    same, different = np.array([5, 2], np.int32), np.array([6, 2], np.int32)
    assert guessing_loss([same] * 68 + [different] * 32) == pytest.approx(entropy([68, 32]) / 2)
    assert guessing_loss([same] * 100) == math.inf
    assert guessing_loss([np.array([n], np.int32) for n in range(100)]) == math.inf


@pytest.mark.parametrize(("learning_rate", "steps"), [(1e-9, 4), (0.003, 20)])
def test_a_stopped_run_is_tested_and_its_table_says_why(learning_rate, steps, tmp_path):
    pairs = list(zip(SOURCES, TARGETS, strict=True))
    settings = {"epochs": 20, "learning_rate": learning_rate, "warmup": 0.1, "give_up_share": 0.1}
    data = prepare(tmp_path / "data", pairs, pairs)
    done = run(spec_of("bart", "finetune", **settings), data, tmp_path / "run")
    assert (done.record.training.steps, len(done.predictions())) == (steps, len(pairs))
    failed = [health.summary(each) for each in health.failures(done.record.warnings)]
    assert (health.GAVE_UP in failed) == (steps == 4)
    assert ("after 4 steps" in footnotes([done]).get("h", "")) == (steps == 4)


def test_a_resumed_run_stops_at_the_same_step(every_step, monkeypatch):
    (out,) = planned(long_spec(learning_rate=1e-9, give_up_share=0.5))
    expected = uninterrupted(out)
    assert expected["run.json"]["training"]["steps"] == 10
    stop_at(monkeypatch, 7)
    assert run_stage() == 0 and result(out) == expected
