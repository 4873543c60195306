"""TF-IDF of words and characters, with logistic regression.

An export holds a copy of this file, so it imports nothing of promptrig.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

WEIGHTS, VOCABULARY = "weights.safetensors", "vocabulary.json"
# Characters serve short texts, misspellings and scripts without spaces.
VIEWS: dict[str, dict[str, Any]] = {
    "words": {"ngram_range": (1, 2), "token_pattern": r"\w+|[^\w\s]"},
    "characters": {"ngram_range": (2, 5), "analyzer": "char_wb"},
}
# The inverse strengths of regularisation that are tried.
CANDIDATES = (1.0, 10.0, 100.0, 1000.0)
MOST_FEATURES, MOST_WEIGHTS = 50_000, 4_000_000


class LinearModel:
    def __init__(self, about: dict[str, Any], weights: dict[str, np.ndarray]) -> None:
        self.about, self.weights, self.labels = about, weights, list(about["labels"])
        self._views = []
        for name, options in VIEWS.items():
            self._views.append(
                TfidfVectorizer(vocabulary=about[name], sublinear_tf=True, **options)
            )
            self._views[-1].idf_ = weights[name]

    @classmethod
    def load(cls, folder: str | Path) -> "LinearModel":
        about = json.loads(Path(folder, VOCABULARY).read_text(encoding="utf-8"))
        return cls(about, load_file(Path(folder, WEIGHTS)))

    def save(self, folder: Path) -> None:
        (folder / VOCABULARY).write_text(json.dumps(self.about), encoding="utf-8")
        save_file(self.weights, folder / WEIGHTS)

    def features(self, texts: Sequence[str]) -> Any:
        return sparse.hstack([view.transform(texts) for view in self._views], format="csr")

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, labels]"""
        logits = self.features(texts) @ self.weights["matrix"] + self.weights["bias"]
        return special.expit(logits) if self.about["several"] else special.softmax(logits, axis=1)

    def answer(self, probabilities: np.ndarray) -> str:
        if not self.about["several"]:
            return str(self.labels[probabilities.argmax()])
        likely = (label for label, p in zip(self.labels, probabilities, strict=True) if p > 0.5)
        return " | ".join(likely) or "(none)"

    def predict(self, texts: Sequence[str]) -> list[str]:
        return list(map(self.answer, self.probabilities(texts)))


# Texts, and each one's labels.
Examples = tuple[Sequence[str], Sequence[Sequence[str]]]


def fit(train: Examples, validation: Examples, several: bool) -> tuple[LinearModel, float]:
    """The model with the lowest validation cross-entropy, and its candidate."""
    labels = sorted({label for each in train[1] for label in each})
    about: dict[str, Any] = {"labels": labels, "several": several}
    most, idfs = min(MOST_FEATURES, MOST_WEIGHTS // (len(VIEWS) * max(len(labels), 1))), {}
    for name, options in VIEWS.items():
        view = TfidfVectorizer(max_features=most, **options).fit(train[0])
        about[name], idfs[name] = view.get_feature_names_out().tolist(), view.idf_
    features = LinearModel(about, idfs).features(train[0])
    wanted, held_out = (
        np.array([[label in each for label in labels] for each in split[1]], bool).reshape(
            -1, len(labels)
        )
        for split in (train, validation)
    )

    def trained(strength: float) -> LinearModel:
        if several:
            columns = [_regression(features, column, strength, 2)[:, 1] for column in wanted.T]
            found = np.stack(columns, 1)
        else:
            found = _regression(features, wanted.argmax(1), strength, len(labels))
        matrix = np.ascontiguousarray(found, np.float32)
        return LinearModel(about, idfs | {"matrix": matrix[:-1], "bias": matrix[-1]})

    def cross_entropy(model: LinearModel) -> float:
        found = model.probabilities(validation[0]) if len(held_out) else held_out
        right = np.where(held_out, found, 1 - found if several else 1)
        return float(-np.log(right.clip(1e-12)).sum())

    return min(
        ((trained(each), each) for each in CANDIDATES), key=lambda pair: cross_entropy(pair[0])
    )


def _regression(features: Any, classes: np.ndarray, strength: float, count: int) -> np.ndarray:
    """[features and a bias, classes]. Of two classes, the first has logits of zero."""
    weights = np.zeros((features.shape[1] + 1, count))
    if len(set(classes)) == 1:  # scikit-learn refuses this, which a small sample may be.
        weights[-1, -1] = 20 if classes[0] else -20
        return weights
    model = LogisticRegression(C=strength, max_iter=1000).fit(features, classes)
    weights[:, -len(model.coef_) :] = np.vstack([model.coef_.T, model.intercept_])
    return weights
