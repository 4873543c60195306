"""The table of metrics. Scores run from 0 to 100."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import NamedTuple

from promptrig.errors import UserError, suggestion

ROUGE = ("rouge2", "rougeL")
POSITIVE, NEGATIVE = "same", "different"
ROUGE_WORDS = {"rouge2": 2, "rougeL": 1}
NOTABLE_SHARE = 0.05

Pairs = list[tuple[str, str]]


class Score(NamedTuple):
    value: float
    # Each example's part in the value, which is their mean. Intervals are made from these.
    by_example: list[float]


@dataclass(frozen=True, kw_only=True)
class Metric:
    title: str
    # From pairs of a reference and an output: this metric by its name, and any reported beside it.
    compute: Callable[[Pairs], dict[str, Score]]
    # Whether targets are labels. Each answer is then right or wrong, and the trivial baseline is
    # the most common label. Otherwise it is a copy of the source.
    labels: bool = False
    # The metrics that a table shows for a task with this one. The default is this one alone.
    columns: tuple[str, ...] = ()
    # From the references: where the metric does not measure what a reader would think.
    notes: Callable[[Sequence[str]], list[str]] = lambda _: []


def get_metric(name: str) -> Metric:
    if name not in METRICS:
        raise UserError(f"There is no metric {name}. {suggestion(name, METRICS)}")
    return METRICS[name]


def score(metric: str, references: Sequence[str], outputs: Sequence[str]) -> dict[str, float]:
    """The task's metric, with those that are reported beside it."""
    return {name: each.value for name, each in score_examples(metric, references, outputs).items()}


def score_examples(
    metric: str, references: Sequence[str], outputs: Sequence[str]
) -> dict[str, Score]:
    return get_metric(metric).compute(list(zip(references, outputs, strict=True)))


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


def _rouge_notes(metric: str, references: Sequence[str]) -> list[str]:
    needed = ROUGE_WORDS[metric]
    short = sum(len(re.findall("[a-z0-9]+", text.lower())) < needed for text in references)
    if short <= NOTABLE_SHARE * len(references):
        return []
    return [
        f"{short} of {len(references)} test targets score 0 whatever the output: {metric} needs "
        f"{needed} or more words of the letters a to z or digits. For labels or other scripts, "
        "choose the metric accuracy or f1."
    ]


def _accuracy(pairs: Pairs) -> dict[str, Score]:
    return {"accuracy": percentage(wanted.strip() == given.strip() for wanted, given in pairs)}


def _f1(pairs: Pairs) -> dict[str, Score]:
    pairs = [(reference.strip(), output.strip()) for reference, output in pairs]
    labels = {reference for reference, _ in pairs}
    if not _is_paraphrase(labels):
        return {"f1": _mean_f1(pairs, labels), **_accuracy(pairs)}
    return {
        "f1": _mean_f1(pairs, {POSITIVE}),
        **_accuracy(pairs),
        "share_same": percentage(output == POSITIVE for _, output in pairs),
        "share_other": percentage(output not in (POSITIVE, NEGATIVE) for _, output in pairs),
    }


def _f1_notes(references: Sequence[str]) -> list[str]:
    return [] if _is_paraphrase(references) else ["F1 is the plain mean of each test label's F1."]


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


def _is_paraphrase(references: Iterable[str]) -> bool:
    return all(reference.strip() in (POSITIVE, NEGATIVE) for reference in references)


METRICS = {
    "rouge2": Metric(
        title="ROUGE-2", compute=_rouge, columns=ROUGE, notes=partial(_rouge_notes, "rouge2")
    ),
    "rougeL": Metric(
        title="ROUGE-L", compute=_rouge, columns=ROUGE, notes=partial(_rouge_notes, "rougeL")
    ),
    "accuracy": Metric(title="Accuracy", compute=_accuracy, labels=True),
    "f1": Metric(title="F1", compute=_f1, labels=True, notes=_f1_notes),
}
