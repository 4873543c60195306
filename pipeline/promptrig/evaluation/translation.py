"""BLEU and chrF, from sacreBLEU. Both pool counts over a corpus, so neither is a mean."""

from collections.abc import Sequence
from operator import sub
from statistics import fmean
from typing import Any

from promptrig.evaluation.words import HAN, is_unspaced, words

# Each example's references.
References = Sequence[Sequence[str]]

# A few quoted names leave a corpus with the standard tokenizer.
MIN_UNSPACED_SHARE = 0.2
MIN_HAN_SHARE = 0.9
# With fewer behind a count, such as that of matching 4-grams, the jackknife understates its spread.
MIN_MATCHING_EXAMPLES = 5


def bleu(references: References) -> Any:
    from sacrebleu import BLEU

    return BLEU(tokenize=_tokenizer(references))


def chrf() -> Any:
    from sacrebleu import CHRF

    return CHRF()


def _tokenizer(references: References) -> str:
    """The references alone decide, so that every method is scored alike.

    sacreBLEU's tokenizers for Japanese and Thai need downloads, so those go by character.
    """
    found = [word for texts in references for text in texts for word in words(text)]
    unspaced = list(filter(is_unspaced, found))
    if len(unspaced) <= MIN_UNSPACED_SHARE * len(found):
        return "13a"
    return "zh" if fmean(bool(HAN.match(word)) for word in unspaced) > MIN_HAN_SHARE else "char"


def count_matches(scorer: Any, references: References, outputs: Sequence[str]) -> list[list[int]]:
    """Each example's counts of n-grams, whose sums give the score."""
    # sacreBLEU's own significance tests use this method and the one below. One example at a time,
    # since it would otherwise hold every reference's n-grams at once.
    return [
        scorer._extract_corpus_statistics([output], [[text] for text in texts])[0]
        for texts, output in zip(references, outputs, strict=True)
    ]


def score_totals(scorer: Any, totals: list[int]) -> float:
    # Rounding puts a perfect BLEU just above 100.
    return min(float(scorer._compute_score_from_stats(totals).score), 100.0)


def jackknife(scorer: Any, counts: Sequence[Sequence[int]]) -> tuple[float, list[float], bool]:
    """The fields of a `Score`. An example's part is its pseudo-value, centred on the score."""
    columns = list(zip(*counts, strict=True))
    totals = list(map(sum, columns))
    without = [score_totals(scorer, list(map(sub, totals, own))) for own in counts]
    value, centre = score_totals(scorer, totals), fmean(without)
    sparse = any(len(column) - column.count(0) < MIN_MATCHING_EXAMPLES for column in columns)
    return value, [value + (len(counts) - 1) * (centre - each) for each in without], sparse


def signature(scorer: Any, references: References) -> str:
    counts = set(map(len, references))
    # sacreBLEU sets this while it scores a whole corpus. -1 stands for a varying number.
    scorer.num_refs = counts.pop() if len(counts) == 1 else -1
    return str(scorer.get_signature())


def too_short_for_bleu(scorer: Any, references: References) -> int:
    """How many examples have no reference that holds a 4-gram."""
    return sum(
        all(len(scorer.tokenizer(text).split()) < scorer.max_ngram_order for text in texts)
        for texts in references
    )
