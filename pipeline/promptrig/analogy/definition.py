"""What a formal analogy is, and the paper's examples. Terms are in the form of `text.normalise`."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rapidfuzz.distance import Indel

from promptrig.analogy.text import normalise

POSITIONS = ("A", "B", "C", "D")
# Random phrase analogies, those with patterns that training lacks, and sentence analogies.
TEST_SETS = ("pa", "unseen", "sa")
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
    """The word difference as (words, characters, text). That of equal bags of words sorts last."""
    left, right = Counter(first.split()), Counter(second.split())
    fewer, more = sorted(sorted(side.elements()) for side in (left - right, right - left))
    if not more:
        return 2**31, 0, "word order"
    text = f"{' '.join(fewer)} / {' '.join(more)}" if fewer else f"+ {' '.join(more)}"
    return len(fewer + more), sum(map(len, fewer + more)), text


# The 12 sentence analogies, with their own spacing, from Liyan Wang and Yves Lepage's slides for
# "Masked prompt learning for formal analogies beyond words" (IARML workshop, IJCAI-ECAI 2022).
SLIDE_EXAMPLES = (
    ("he will come tomorrow.", "he will come.", "i have no time tomorrow.", "i have no time."),
    (
        "he is getting better.",
        "tom is getting better.",
        "he doesn 't like to lose.",
        "tom doesn 't like to lose .",
    ),
    (
        "what is going on here?",
        "he is intelligent.",
        "what's going on here?",
        "he ' s intelligent.",
    ),
    ("she teaches english.", "he teaches english.", "she betrayed you.", "he betrayed you."),
    ("close the door, please.", "shut the door, please.", "close the door.", "shut the door."),
    ("we're lost.", "you're lost.", "we're ambitious.", "you're ambitious."),
    ("we could wait.", "we could walk.", "i can wait.", "i can walk."),
    (
        "i don 't want to go with you.",
        "i just don 't want to go with you.",
        "i don 't want to talk to you.",
        "i just don 't want to talk to you.",
    ),
    (
        "he's my best friend.",
        "you are my best friend.",
        "he's taller than me.",
        "you are taller than me.",
    ),
    ("you promised.", "we promised.", "you don't have any proof.", "we don't have any proof."),
    ("what do you do?", "i know what to do.", "what do you say?", "i know what to say."),
    ("i trust you.", "i don't trust you.", "i know his address.", "i don't know his address."),
)


def slide_examples() -> list[Analogy]:
    return [Analogy(*map(normalise, terms)) for terms in SLIDE_EXAMPLES]
