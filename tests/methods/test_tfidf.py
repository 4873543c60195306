"""The linear baseline against scikit-learn's own pipeline."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union

from promptrig.models.linear_model import VIEWS, LinearModel, fit

WORDS = {"a": "red green", "b": "cat dog", "c": "東京 大阪"}


def examples(count, labels, several, seed):
    rng = np.random.default_rng(seed)
    sets = [
        sorted(set(rng.choice(list(labels), 2 if several else 1).tolist())) for _ in range(count)
    ]
    noise = " ".join(WORDS.values()).split()
    return [
        " ".join([*(rng.choice(WORDS[x].split()) for x in each), rng.choice(noise)])
        for each in sets
    ], sets


@pytest.mark.parametrize(("labels", "several"), [("ab", False), ("abc", False), ("abc", True)])
def test_a_stored_model_has_scikit_learn_s_probabilities(labels, several, tmp_path):
    train, validation = examples(60, labels, several, 0), examples(20, labels, several, 1)
    model, strength = fit(train, validation, several)
    model.save(tmp_path)
    views = make_union(*(TfidfVectorizer(sublinear_tf=True, **each) for each in VIEWS.values()))
    regression = LogisticRegression(C=strength, max_iter=1000)
    wanted = [[x in each for x in labels] if several else each[0] for each in train[1]]
    theirs = make_pipeline(views, OneVsRestClassifier(regression) if several else regression)
    expected = theirs.fit(train[0], wanted).predict_proba(validation[0])
    assert LinearModel.load(tmp_path).probabilities(validation[0]) == pytest.approx(
        expected, abs=1e-4
    )


def test_a_sample_with_one_label_gives_that_label():
    model, _ = fit((["x y", "y z"], [["a"], ["a"]]), ([], []), False)
    assert model.predict(["anything"]) == ["a"]
