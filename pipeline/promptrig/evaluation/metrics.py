"""Scores, from 0 to 100. Each is a plain mean or count, whatever the order of the examples."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from promptrig.config.run_specs import Metric

POSITIVE, NEGATIVE = "same", "different"
ROUGE_WORDS = {"rouge2": 2, "rougeL": 1}
NOTABLE_SHARE = 0.05


def score(metric: Metric, references: Sequence[str], outputs: Sequence[str]) -> dict[str, float]:
    """The task's metric, with those that are reported beside it."""
    pairs = list(zip(references, outputs, strict=True))
    if metric == "f1":
        stripped = [(reference.strip(), output.strip()) for reference, output in pairs]
        return _paraphrase(stripped) if _is_paraphrase(references) else _macro_f1(stripped)
    if metric == "accuracy":
        return {"accuracy": _accuracy(pairs)}
    return _rouge(pairs)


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


def _f1_by_label(pairs: list[tuple[str, str]]) -> dict[str, float]:
    found = Counter(reference for reference, output in pairs if reference == output)
    named = Counter(label for pair in pairs for label in pair)
    return {label: 2 * found[label] / named[label] for label, _ in pairs}


def _macro_f1(pairs: list[tuple[str, str]]) -> dict[str, float]:
    return {"f1": percent(_f1_by_label(pairs).values()), "accuracy": _accuracy(pairs)}


def _is_paraphrase(references: Sequence[str]) -> bool:
    return all(reference.strip() in (POSITIVE, NEGATIVE) for reference in references)


def _paraphrase(pairs: list[tuple[str, str]]) -> dict[str, float]:
    return {
        "f1": 100 * _f1_by_label(pairs).get(POSITIVE, 0.0),
        "accuracy": _accuracy(pairs),
        "share_same": percent(output == POSITIVE for _, output in pairs),
        "share_other": percent(output not in (POSITIVE, NEGATIVE) for _, output in pairs),
    }
