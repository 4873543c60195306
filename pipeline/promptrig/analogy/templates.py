"""Analogies as prompts, and the three ways to mask a part of one."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from promptrig.analogy.definition import POSITIONS

# The separators after A, after B and after C.
TEMPLATES = {
    "symbolic": ("\u2236", "\u2237", "\u2236"),
    "textual": ("is to", "as", "is to"),
    "bare": ("", "", ""),
}
MASKINGS = ("term_d", "any_term", "any_span")
OVERLAP_SAMPLES = 20_000

# Words of an answered prompt: the first, and the one after the last.
Span = tuple[int, int]


class MaskedPrompt(NamedTuple):
    source: str
    target: str


def answered(template: str, terms: Sequence[str]) -> str:
    return " ".join(_layout(template, terms)[0])


def question(template: str, terms: Sequence[str]) -> str:
    """The prompt up to D, for a causal model to continue. D may be left out of `terms`."""
    return answered(template, (*terms[:3], ""))


def mask_term(template: str, terms: Sequence[str], position: str, mask: str) -> MaskedPrompt:
    """The prompt with `mask` in place of the term at `position`, "A" to "D"."""
    words, spans = _layout(template, terms)
    return _masked(words, spans[POSITIONS.index(position)], mask)


def draw_mask(
    template: str, terms: Sequence[str], masking: str, rng: np.random.Generator, mask: str
) -> MaskedPrompt:
    words, spans = _layout(template, terms)
    return _masked(words, _draw_span(spans, masking, rng), mask)


def overlaps(analogies: Sequence[Sequence[str]], seed: int = 0) -> dict[str, float]:
    """The percentages of sampled spans that are a term, and of sampled terms that are D."""
    rng = np.random.default_rng(seed)
    terms = last_terms = 0
    for index in rng.integers(len(analogies), size=OVERLAP_SAMPLES).tolist():
        _, spans = _layout("symbolic", analogies[index])
        terms += _draw_span(spans, "any_span", rng) in spans
        last_terms += _draw_span(spans, "any_term", rng) == _draw_span(spans, "term_d", rng)
    return {
        "any_term/any_span": 100 * terms / OVERLAP_SAMPLES,
        "term_d/any_term": 100 * last_terms / OVERLAP_SAMPLES,
    }


def _layout(template: str, terms: Sequence[str]) -> tuple[list[str], list[Span]]:
    """The words of the answered prompt, and where each term is."""
    (a, b, c, d), separators = terms, TEMPLATES[template]
    parts = [part.split() for part in (a, separators[0], b, separators[1], c, separators[2], d)]
    bounds = list(accumulate(map(len, parts), initial=0))
    words = [word for part in parts for word in part]
    return words, list(zip(bounds[::2], bounds[1::2], strict=True))


def _draw_span(terms: list[Span], masking: str, rng: np.random.Generator) -> Span:
    if masking == "term_d":
        return terms[-1]
    if masking == "any_term":
        return terms[int(rng.integers(len(terms)))]
    if masking == "any_span":
        # Two different boundaries between words: every span is as likely as any other.
        start, end = sorted(rng.choice(terms[-1][1] + 1, size=2, replace=False).tolist())
        return start, end
    raise ValueError(f"{masking} is none of {MASKINGS}")


def _masked(words: list[str], span: Span, mask: str) -> MaskedPrompt:
    start, end = span
    return MaskedPrompt(" ".join([*words[:start], mask, *words[end:]]), " ".join(words[start:end]))
