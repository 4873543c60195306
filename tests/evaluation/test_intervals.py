"""Intervals, held against SciPy's where it has one, and against a simulated truth elsewhere."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import NOISES, SKILLS, f1, graded, pooled, rates
from promptrig.evaluation.intervals import (
    COUNTED,
    DISTANCE,
    GRADED,
    interval,
    measure,
    weighted_sum,
)
from promptrig.evaluation.metrics import Score, score, score_examples

# With this many, a true rate of 5% stays below 8% in all but one of 300 tries.
STUDIES = 500


def estimate(rows, scale=DISTANCE, test_set="test", groups=None):
    rows = np.atleast_2d(rows)
    scores = [Score(row.mean(), row) for row in rows]
    return measure(scores, range(len(rows)), test_set, groups or range(rows.shape[1]), scale)


def test_one_seed_gives_student_s_interval_and_a_difference_the_paired_one():
    rng = np.random.default_rng(0)
    ours = rng.normal(50, 10, 30)
    theirs = ours + rng.normal(1, 1, 30)
    assert interval(estimate(ours)) == pytest.approx(
        stats.ttest_1samp(ours, 0).confidence_interval()
    )
    paired = weighted_sum([(1, estimate(ours)), (-1, estimate(theirs))])
    expected = stats.ttest_rel(ours, theirs).confidence_interval(0.99)
    assert interval(paired, 0.01) == pytest.approx(expected)


def test_scores_on_other_test_sets_are_not_paired():
    values = np.random.default_rng(0).normal(50, 10, 300)
    apart = weighted_sum([(1, estimate(values)), (-1, estimate(values, test_set="other"))])
    expected = stats.ttest_ind(values, values).confidence_interval()
    assert interval(apart) == pytest.approx(expected, rel=0.01)


def test_seeds_that_alone_differ_give_student_s_interval_over_seeds():
    expected = stats.ttest_1samp([48, 50, 55], 0).confidence_interval()
    assert interval(estimate([[48] * 9, [50] * 9, [55] * 9])) == pytest.approx(expected)


@pytest.mark.parametrize("right", [0, 200])
@pytest.mark.parametrize("scale", [COUNTED, GRADED])
def test_all_or_nothing_gives_wilson_s_interval(right, scale):
    expected = stats.binomtest(right, 200).proportion_ci(method="wilson")
    found = interval(estimate([[right / 2] * 200] * 3, scale))
    assert found == pytest.approx(100 * np.array(expected))


@pytest.mark.parametrize("examples", [12, 50, 200])
def test_an_accuracy_is_covered_near_the_ends_too(examples):
    counts = np.arange(examples + 1)
    rows = (100.0 * (np.arange(examples) < right) for right in counts)
    low, high = np.array([interval(estimate(row, COUNTED)) for row in rows]).T / 100
    for truth in np.linspace(0.002, 0.998, 100):
        chances = stats.binom.pmf(counts, examples, truth)
        assert chances[(low <= truth) & (truth <= high)].sum() > 0.92


def test_one_group_says_nothing():
    assert interval(estimate([10, 20, 30], GRADED, groups=["a"] * 3)) == (0, 100)


@pytest.mark.parametrize("labels", [["same", "different"], ["a", "b", "c"]])
def test_f1_varies_as_the_bootstrap_finds(labels):
    rng = np.random.default_rng(0)
    references = rng.choice(labels, 300)
    outputs = np.where(rng.random(300) < 0.5, references, rng.choice([*labels, "?"], 300))
    parts = score_examples("f1", references, outputs)["f1"].by_example
    resampled = stats.bootstrap(
        (np.arange(300),),
        lambda chosen: score("f1", references[chosen].tolist(), outputs[chosen].tolist())["f1"],
        n_resamples=500,
        method="percentile",
        rng=rng,
    )
    assert stats.sem(parts) == pytest.approx(resampled.standard_error, rel=0.1)


@pytest.mark.parametrize(
    ("simulate", "noise", "seeds"),
    [
        *((graded, noise, 3) for noise in NOISES),
        (graded, "mixed", 1),
        (graded, "mixed", 10),
        (f1, "mixed", 1),
        (f1, "seeds", 3),
    ],
)
def test_intervals_cover_the_truth_and_equal_methods_stay_equal(simulate, noise, seeds):
    found = rates(simulate, NOISES[noise], seeds, STUDIES)
    assert 92 < found["score covered"] < 99.5
    assert found["gain covered"] > 92
    assert found["called better"] + found["called worse"] < 8
    assert found["missed, corrected"] <= 1


@pytest.mark.parametrize(("simulate", "lead"), [(graded, 12), (graded, -12), (f1, -20)])
def test_a_planted_effect_is_found_in_its_direction(simulate, lead):
    found = rates(simulate, NOISES["mixed"], 3, 100, lead)
    right, wrong = ("called better", "called worse")[:: 1 if lead > 0 else -1]
    assert found[right] > 80 and found[wrong] == 0
    assert found["gain covered"] > 88


@pytest.mark.parametrize(
    ("metric", "skill", "examples", "seeds"),
    [("bleu", "strong", 30, 3), ("bleu", "weak", 30, 1), ("chrf", "strong", 30, 1)],
)
def test_bleu_and_chrf_are_covered_even_with_few_matching_ngrams(metric, skill, examples, seeds):
    simulate = partial(pooled, metric, SKILLS[skill], examples=examples)
    found = rates(simulate, NOISES["mixed"], seeds, 300)
    assert found["score covered"] > 91
    assert found["called better"] + found["called worse"] < 9
    assert rates(simulate, NOISES["mixed"], seeds, 20, lead=40)["called better"] > 80
