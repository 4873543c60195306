"""The symbolic solver: the baseline that learns nothing."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence

from promptrig.analogy.definition import POSITIONS, is_analogy
from promptrig.analogy.text import normalise

# Terms that repeat a few words many times can be walked in exponentially many ways.
MAX_STATES = 200_000
# For each position, the three others in the order of a form that ends with it.
KNOWN_TERMS = {"A": (3, 1, 2), "B": (2, 3, 0), "C": (1, 0, 3), "D": (0, 1, 2)}

Words = tuple[str, ...]
# Which of B and C is copied, the words walked in A, in B and in C, and the answer so far.
SearchState = tuple[int, int, tuple[int, int], Words]


def solve(a: str, b: str, c: str) -> str | None:
    """D, in normal form: an answer that meets the definition if there is one, or else any."""
    a, b, c = normalise(a), normalise(b), normalise(c)
    first = None
    for answer in _answers(a.split(), (b.split(), c.split())):
        if a in (b, c) or is_analogy((a, b, c, answer)):
            return answer or None
        first = first or answer
    return first or None


def solve_position(terms: Sequence[str], position: str) -> str | None:
    """The term at `position`, "A" to "D", from the other three of the four `terms`."""
    assert len(terms) == len(POSITIONS)
    return solve(*(terms[known] for known in KNOWN_TERMS[position]))


def _answers(a: list[str], others: tuple[list[str], list[str]]) -> Iterator[str]:
    """The results of all walks, by rising number of switches between copying B and copying C."""
    wanted = Counter(others[0] + others[1])
    wanted.subtract(a)
    if min(wanted.values(), default=0) < 0:
        return
    ends = (len(others[0]), len(others[1]))
    waiting: deque[SearchState] = deque([(0, 0, (0, 0), ()), (1, 0, (0, 0), ())])
    seen: set[SearchState] = set()
    while waiting and len(seen) < MAX_STATES:
        state = waiting.popleft()
        if state in seen:
            continue
        seen.add(state)
        copied, in_a, walked, answer = state
        if in_a == len(a) and walked == ends:
            yield " ".join(answer)
            continue
        # A switch goes to the back of the queue, and a step without one to the front.
        matched = 1 - copied
        waiting.append((matched, in_a, walked, answer))
        if walked[copied] < ends[copied]:
            word = others[copied][walked[copied]]
            if answer.count(word) < wanted[word]:
                waiting.appendleft((copied, in_a, _advanced(walked, copied), (*answer, word)))
        if in_a < len(a) and others[matched][walked[matched] : walked[matched] + 1] == [a[in_a]]:
            waiting.appendleft((copied, in_a + 1, _advanced(walked, matched), answer))


def _advanced(walked: tuple[int, int], side: int) -> tuple[int, int]:
    return walked[0] + (side == 0), walked[1] + (side == 1)
