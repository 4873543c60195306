"""Scores, from 0 to 100. Each is a plain mean or count, whatever the order of the examples."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple

from promptrig.specs import Metric

POSITIVE, NEGATIVE = "same", "different"
ROUGE_WORDS = {"rouge2": 2, "rougeL": 1}
NOTABLE_SHARE = 0.05

Pairs = list[tuple[str, str]]


class Score(NamedTuple):
    value: float
    # Each example's part in the value, which is their mean. Intervals are made from these.
    by_example: list[float]


def score(metric: Metric, references: Sequence[str], outputs: Sequence[str]) -> dict[str, float]:
    """The task's metric, with those that are reported beside it."""
    return {name: each.value for name, each in score_examples(metric, references, outputs).items()}


def score_examples(
    metric: Metric, references: Sequence[str], outputs: Sequence[str]
) -> dict[str, Score]:
    pairs = list(zip(references, outputs, strict=True))
    if metric in ROUGE_WORDS:
        return _rouge(pairs)
    pairs = [(reference.strip(), output.strip()) for reference, output in pairs]
    accuracy = percentage(reference == output for reference, output in pairs)
    if metric == "accuracy":
        return {"accuracy": accuracy}
    if not _is_paraphrase(references):
        return {"f1": _mean_f1(pairs, {reference for reference, _ in pairs}), "accuracy": accuracy}
    return {
        "f1": _mean_f1(pairs, {POSITIVE}),
        "accuracy": accuracy,
        "share_same": percentage(output == POSITIVE for _, output in pairs),
        "share_other": percentage(output not in (POSITIVE, NEGATIVE) for _, output in pairs),
    }


def caveats(metric: Metric, references: Sequence[str]) -> list[str]:
    """Where the metric does not measure what a reader would think, on these references."""
    if metric == "f1" and not _is_paraphrase(references):
        return ["F1 is the plain mean of each test label's F1."]
    if metric not in ROUGE_WORDS:
        return []
    needed = ROUGE_WORDS[metric]
    short = sum(len(re.findall("[a-z0-9]+", text.lower())) < needed for text in references)
    if short <= NOTABLE_SHARE * len(references):
        return []
    return [
        f"{short} of {len(references)} test targets score 0 whatever the output: {metric} needs "
        f"{needed} or more words of the letters a to z or digits. For labels or other scripts, "
        "choose the metric accuracy or f1."
    ]


def percentage(fractions: Iterable[float]) -> Score:
    listed = list(fractions)
    return Score(100 * math.fsum(listed) / len(listed), [100.0 * each for each in listed])


def _rouge(pairs: Pairs) -> dict[str, Score]:
    # These import NLTK, which takes a second.
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenizers import DefaultTokenizer

    # Stemming takes most of the time, and words repeat.
    stems = lru_cache(maxsize=None)(DefaultTokenizer(use_stemmer=True).tokenize)
    by_word = SimpleNamespace(tokenize=lambda text: [s for w in text.split() for s in stems(w)])
    scorer = RougeScorer(list(ROUGE_WORDS), tokenizer=by_word)
    scores = [scorer.score(reference, output) for reference, output in pairs]
    return {name: percentage(each[name].fmeasure for each in scores) for name in ROUGE_WORDS}


def _mean_f1(pairs: Pairs, labels: Collection[str]) -> Score:
    """F1 is a ratio of counts, so an example's part is its first-order effect (delta method)."""
    found = Counter(reference for reference, output in pairs if reference == output)
    named = Counter(label for pair in pairs for label in pair)
    f1 = {label: 2 * found[label] / named[label] for label in labels if named[label]}
    value = 100 * math.fsum(f1.values()) / len(labels)

    def effect(pair: tuple[str, str]) -> float:
        right = pair[0] == pair[1]
        return sum((right - f1[label]) / named[label] for label in pair if label in f1)

    scale = 100 * len(pairs) / len(labels)
    return Score(value, [value + scale * effect(pair) for pair in pairs])


def _is_paraphrase(references: Sequence[str]) -> bool:
    return all(reference.strip() in (POSITIVE, NEGATIVE) for reference in references)
