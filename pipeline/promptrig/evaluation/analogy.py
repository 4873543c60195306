"""Scores of answers to analogies. Texts are compared in the form that `normalise` gives."""

import math
import statistics
from collections.abc import Mapping, Sequence

from rapidfuzz.distance import Levenshtein
from scipy.special import stdtrit

from promptrig.analogy.definition import POSITIONS, Analogy
from promptrig.analogy.text import normalise
from promptrig.evaluation.metrics import Score, percentage


def score_each_answer(
    analogies: Sequence[Analogy], answers: Mapping[str, Sequence[str]]
) -> dict[str, Score]:
    """`answers` are by position. D gives the plain scores, and all four give those by position."""
    distances = {
        position: [
            Levenshtein.distance(normalise(analogy[POSITIONS.index(position)]), normalise(answer))
            for analogy, answer in zip(analogies, given, strict=True)
        ]
        for position, given in answers.items()
    }
    scores = {
        "accuracy": _accuracy(distances["D"]),
        "distance": Score(statistics.fmean(distances["D"]), list(map(float, distances["D"]))),
    }
    if set(answers) == set(POSITIONS):
        scores |= {f"accuracy_{position}": _accuracy(distances[position]) for position in POSITIONS}
        scores["accuracy_all"] = _accuracy(list(map(sum, zip(*distances.values(), strict=True))))
    return scores


def margin(values: Sequence[float]) -> float:
    """Half the width of the mean's 95% interval, by Student's t. One value has no spread: 0."""
    if len(values) < 2:
        return 0.0
    return float(
        stdtrit(len(values) - 1, 0.975) * statistics.stdev(values) / math.sqrt(len(values))
    )


def _accuracy(distances: Sequence[int]) -> Score:
    return percentage(distance == 0 for distance in distances)
