"""Scores, from 0 to 100. Each is a plain mean or count, whatever the order of the examples."""

import math
from collections.abc import Iterable, Sequence

from promptrig.config.run_specs import Metric

POSITIVE, NEGATIVE = "same", "different"


def score(metric: Metric, references: Sequence[str], outputs: Sequence[str]) -> dict[str, float]:
    """The task's metric, with those that are reported beside it."""
    pairs = list(zip(references, outputs, strict=True))
    if metric == "f1":
        return _paraphrase(pairs)
    if metric == "accuracy":
        return {"accuracy": _accuracy(pairs)}
    return _rouge(pairs)


def percent(values: Iterable[float]) -> float:
    listed = list(values)
    return 100 * math.fsum(listed) / len(listed)


def _accuracy(pairs: list[tuple[str, str]]) -> float:
    return percent(reference.strip() == output.strip() for reference, output in pairs)


def _rouge(pairs: list[tuple[str, str]]) -> dict[str, float]:
    from rouge_score.rouge_scorer import RougeScorer  # It imports NLTK, which takes a second.

    scorer = RougeScorer(["rouge2", "rougeL"], use_stemmer=True)
    scores = [scorer.score(reference, output) for reference, output in pairs]
    return {name: percent(each[name].fmeasure for each in scores) for name in scorer.rouge_types}


def _paraphrase(pairs: list[tuple[str, str]]) -> dict[str, float]:
    found = sum(reference == output == POSITIVE for reference, output in pairs)
    positives = sum((reference == POSITIVE) + (output == POSITIVE) for reference, output in pairs)
    return {
        "f1": 200 * found / positives if positives else 0.0,
        "accuracy": _accuracy(pairs),
        "share_same": percent(output == POSITIVE for _, output in pairs),
        "share_other": percent(output not in (POSITIVE, NEGATIVE) for _, output in pairs),
    }
