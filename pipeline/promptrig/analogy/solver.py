"""The symbolic solver: the baseline that learns nothing."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from promptrig.analogy.definition import POSITIONS, is_analogy
from promptrig.analogy.text import normalise
from promptrig.errors import UserError

# Terms that repeat a few words many times can be walked in exponentially many ways.
MAX_STATES = 200_000
# A walk takes a state for each word of B and C, so more words could never be solved.
MAX_WORDS = 200_000
# For each position, the three others in the order of a form that ends with it.
KNOWN_TERMS = {"A": (3, 1, 2), "B": (2, 3, 0), "C": (1, 0, 3), "D": (0, 1, 2)}

# Which of B and C is copied, the words walked in A, in B and in C, and the answer's number.
SearchState = tuple[int, int, tuple[int, int], int]


class Solution(NamedTuple):
    answer: str | None
    # The search stopped at `MAX_STATES`, so it may have missed an answer, or a better one.
    gave_up: bool


def solve(a: str, b: str, c: str) -> str | None:
    """D, in normal form: an answer that meets the definition if there is one, or else any."""
    return search(a, b, c).answer


def search(a: str, b: str, c: str) -> Solution:
    # Tokenizing takes a while, so the words between spaces are counted first.
    _check_length(b, c)
    a, b, c = normalise(a), normalise(b), normalise(c)
    _check_length(b, c)
    walks, first = _Walks(a.split(), (b.split(), c.split())), None
    for answer in walks.answers():
        if a in (b, c) or is_analogy((a, b, c, answer)):
            return Solution(answer or None, gave_up=False)
        first = first or answer
    return Solution(first or None, walks.gave_up)


def solve_position(terms: Sequence[str], position: str) -> str | None:
    """The term at `position`, "A" to "D", from the other three of the four `terms`."""
    assert len(terms) == len(POSITIONS)
    return solve(*(terms[known] for known in KNOWN_TERMS[position]))


def _check_length(b: str, c: str) -> None:
    if (words := len(b.split()) + len(c.split())) > MAX_WORDS:
        raise UserError(f"B and C have {words:,} words, and the solver's limit is {MAX_WORDS:,}.")


class _Walks:
    """Answers share their beginnings in a trie, so a state's size does not grow with the terms."""

    def __init__(self, a: list[str], others: tuple[list[str], list[str]]) -> None:
        self._a, self._others = a, others
        self._places = [_places(words) for words in (a, *others)]
        # Each answer so far is an earlier one and a word. Number 0 is the empty one.
        self._steps: list[tuple[int, str]] = [(0, "")]
        self._numbers: dict[tuple[int, str], int] = {}
        self.gave_up = False

    def answers(self) -> Iterator[str]:
        """The results of all walks, by rising number of switches between copying B and C."""
        a, others = self._a, self._others
        wanted = Counter(others[0] + others[1])
        wanted.subtract(a)
        if min(wanted.values(), default=0) < 0:
            return
        ends = (len(others[0]), len(others[1]))
        waiting: deque[SearchState] = deque([(0, 0, (0, 0), 0), (1, 0, (0, 0), 0)])
        seen: set[SearchState] = set()
        while waiting and len(seen) < MAX_STATES:
            state = waiting.popleft()
            if state in seen:
                continue
            seen.add(state)
            copied, in_a, walked, answer = state
            if in_a == len(a) and walked == ends:
                yield self._text(answer)
                continue
            # A switch goes to the back of the queue, and a step without one to the front.
            matched = 1 - copied
            waiting.append((matched, in_a, walked, answer))
            if walked[copied] < ends[copied]:
                word = others[copied][walked[copied]]
                if self._times_copied(word, in_a, walked) < wanted[word]:
                    longer = self._extended(answer, word)
                    waiting.appendleft((copied, in_a, _advanced(walked, copied), longer))
            at = walked[matched]
            if in_a < len(a) and others[matched][at : at + 1] == [a[in_a]]:
                waiting.appendleft((copied, in_a + 1, _advanced(walked, matched), answer))
        self.gave_up = not seen.issuperset(waiting)

    def _times_copied(self, word: str, in_a: int, walked: tuple[int, int]) -> int:
        """Each word that was walked in B or C was either copied, or matched with one of A."""
        a, b, c = self._places
        walked_over = bisect_left(b[word], walked[0]) + bisect_left(c[word], walked[1])
        return walked_over - bisect_left(a[word], in_a)

    def _extended(self, answer: int, word: str) -> int:
        number = self._numbers.setdefault((answer, word), len(self._steps))
        if number == len(self._steps):
            self._steps.append((answer, word))
        return number

    def _text(self, answer: int) -> str:
        words = []
        while answer:
            answer, word = self._steps[answer]
            words.append(word)
        return " ".join(reversed(words))


def _places(words: list[str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, word in enumerate(words):
        places[word].append(place)
    return places


def _advanced(walked: tuple[int, int], side: int) -> tuple[int, int]:
    return walked[0] + (side == 0), walked[1] + (side == 1)
