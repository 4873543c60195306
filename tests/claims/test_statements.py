"""What a verdict says besides its word, and how often that is wrong."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import NOISES, statement_rates
from promptrig.claims.rules import Family
from promptrig.claims.verdicts import Effect
from promptrig.evaluation.intervals import GRADED, measure, study_size
from promptrig.evaluation.metrics import Score
from promptrig.report.render import claims_csv, shown_effect, statements
from promptrig.report.spc import methods_table
from promptrig.report.writing import judge
from support.studies import Study

CLAIM = "spc_helps_prompt_qrecc"


@pytest.mark.parametrize("noise", ["mixed", "seeds"])
def test_the_statements_are_calibrated(noise):
    rates = statement_rates(NOISES[noise], seeds=3, effect=6, studies=200)
    assert rates["excludes paper"] <= 8 and rates["within margin"] <= 5
    assert 70 <= rates["new study decides"] <= 97


def test_with_seed_noise_alone_the_size_is_that_of_a_t_test():
    values = stats.norm.ppf(np.linspace(0.001, 0.999, 400))
    scores = [Score(value, [value] * 50) for value in 2 * values / values.std(ddof=1)]
    # Cohen's tables give 34 pairs for an effect of half a standard deviation.
    needed = study_size(measure(scores, range(400), "test", range(50), GRADED), 1, 0.05)
    assert needed.seeds == pytest.approx(34, abs=1) and needed.test_examples == 50


@pytest.fixture
def inputs(tmp_path):
    study = Study(tmp_path, examples=2000)
    for seed in range(6):
        study.add("prompt_vocab", range(1000), seed=seed)
        study.add("spc_prompt_vocab", range(seed, 1003), seed=seed)
    return study.inputs("spc_table2")


def test_only_declared_claims_are_judged_and_corrected_for(inputs):
    declared = replace(
        inputs, family=Family.of(inputs.family.claims, [CLAIM, "length_matters"]), margin=1
    )
    (verdict,) = judge(methods_table(inputs), declared)
    assert (verdict.word, verdict.confidence) == ("inconclusive", 97.5)
    assert verdict.label == "too small to matter"
    assert statements(verdict)[0].startswith("Any effect is smaller than 0.")
    assert "rules out the paper's +5.71" in statements(verdict)[-1]
    (line,) = csv.DictReader(io.StringIO(claims_csv([verdict])))
    assert (line["excludes_paper"], line["within_margin"]) == ("True", "True")
    assert int(line["seeds_needed"]) <= 6


def test_without_a_margin_or_evidence_the_columns_are_empty(inputs):
    verdicts = judge(methods_table(inputs), inputs)
    lines = {line["claim"]: line for line in csv.DictReader(io.StringIO(claims_csv(verdicts)))}
    assert lines[CLAIM]["within_margin"] == ""
    not_run = lines["spc_helps_finetune_qrecc"]
    assert (not_run["excludes_paper"], not_run["seeds_needed"]) == ("", "")


def test_a_tiny_effect_shows_no_minus_sign_and_asks_for_a_margin(inputs):
    verdict = next(each for each in judge(methods_table(inputs), inputs) if each.claim == CLAIM)
    tiny = replace(verdict, paper=None, needed=None, effect=Effect(-0.001, -3, 3))
    assert shown_effect(tiny).text == "+0.00"
    assert "Declare a margin" in statements(tiny)[-1]
    assert "Declare a margin" not in statements(replace(tiny, margin=1))[-1]


def test_one_seed_rules_nothing_out(inputs):
    single = replace(
        inputs, runs=inputs.runs[:2], family=Family.of(inputs.family.claims, [CLAIM]), margin=1
    )
    (verdict,) = judge(methods_table(single), single)
    assert verdict.effect.high < 1 and verdict.label == "inconclusive"
    assert (verdict.excludes_paper, verdict.within_margin, verdict.needed) == (None, None, None)
    assert "rules out" not in " ".join(statements(verdict))


@pytest.mark.parametrize(
    ("low", "high", "reading"),
    [
        (-0.65, 0.61, "any effect is smaller than 0.7 points, over 6 seeds"),
        (-0.74, 1.43, "inconclusive over 6 seeds"),
    ],
)
def test_a_verdict_says_first_what_is_known(inputs, low, high, reading):
    verdict = next(each for each in judge(methods_table(inputs), inputs) if each.claim == CLAIM)
    verdict = replace(verdict, effect=Effect(0, low, high))
    assert (verdict.word, verdict.reading) == ("inconclusive", reading)
