"""What a formal analogy is. Terms are in the form that `words.normalise` gives."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rapidfuzz.distance import Indel

POSITIONS = ("A", "B", "C", "D")
# The 8 orders of the terms that state one analogy.
FORMS = (
    (0, 1, 2, 3),
    (0, 2, 1, 3),
    (1, 0, 3, 2),
    (1, 3, 0, 2),
    (2, 0, 3, 1),
    (2, 3, 0, 1),
    (3, 1, 2, 0),
    (3, 2, 1, 0),
)


class Analogy(NamedTuple):
    a: str
    b: str
    c: str
    d: str


def is_analogy(analogy: Iterable[str]) -> bool:
    """Whether A : B :: C : D holds, and is neither A : A :: B : B nor A : B :: A : B."""
    a, b, c, d = analogy
    return (
        a not in (b, c)
        and sorted(a.split() + d.split()) == sorted(b.split() + c.split())
        and Indel.distance(a, b) == Indel.distance(c, d)
        and Indel.distance(a, c) == Indel.distance(b, d)
    )


def forms(analogy: Iterable[str]) -> list[Analogy]:
    terms = tuple(analogy)
    return [Analogy(*(terms[position] for position in order)) for order in FORMS]


def canonical(analogy: Iterable[str]) -> Analogy:
    return min(forms(analogy))


def pattern(analogy: Iterable[str]) -> str:
    """The smaller of the word differences A - B and A - C, which is the same in all 8 forms.

    It reads "+ of" where words are added, and "any / this" where they are exchanged.
    """
    a, b, c, _ = analogy
    return min(difference(a, b), difference(a, c))[2]


def difference(first: str, second: str) -> tuple[int, int, str]:
    """Its words, its characters and its text. Between equal bags of words, it comes last."""
    left, right = Counter(first.split()), Counter(second.split())
    fewer, more = sorted(sorted(side.elements()) for side in (left - right, right - left))
    if not more:
        return 2**31, 0, "word order"
    text = f"{' '.join(fewer)} / {' '.join(more)}" if fewer else f"+ {' '.join(more)}"
    return len(fewer + more), sum(map(len, fewer + more)), text
