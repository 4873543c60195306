"""Word differences and patterns of millions of analogies at once, as the numbers of `bags`."""

from collections import Counter

import numpy as np
from scipy.sparse import csr_array

from promptrig.analogy.arrays import ROWS_AT_ONCE, runs
from promptrig.analogy.bags import bag_codes, difference_codes
from promptrig.analogy.definition import difference, pattern
from promptrig.analogy.store import Analogies

COMMONEST = 10
# A difference's size counts words first and characters second, as in `definition.pattern`.
WORD_WEIGHT = 2**20


def differences(analogies: Analogies) -> np.ndarray:
    """[count, 2]: A - B and A - C."""
    bags = bag_codes(analogies.terms)
    return difference_codes(bags[analogies.rows[:, :1]], bags[analogies.rows[:, 1:3]])


def pattern_codes(analogies: Analogies) -> np.ndarray:
    """Equal where `definition.pattern` is."""
    by_b, by_c = _sizes(analogies)
    chosen = by_c < by_b
    tied = np.flatnonzero(by_b == by_c)
    chosen[tied] = [difference(a, c) < difference(a, b) for a, b, c, _ in analogies[tied]]
    codes = differences(analogies)
    return np.where(chosen, codes[:, 1], codes[:, 0])


def commonest(analogies: Analogies) -> list[tuple[str, float]]:
    """The commonest patterns, with their shares in percent."""
    _, examples, counts = np.unique(pattern_codes(analogies), return_index=True, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:COMMONEST]
    shares = (100 * counts[top] / len(analogies)).tolist()
    return list(zip(map(pattern, analogies[examples[top]]), shares, strict=True))


def varied(analogies: Analogies) -> np.ndarray:
    """An order of the indices with each pattern's first analogy, then each one's second, ..."""
    codes = pattern_codes(analogies)
    order = np.argsort(codes, kind="stable")
    starts, sizes = runs(codes[order])
    turn = np.empty(len(codes), np.int64)
    turn[order] = np.arange(len(codes)) - np.repeat(starts, sizes)
    return np.argsort(turn, kind="stable")


def _sizes(analogies: Analogies) -> np.ndarray:
    """[2, count]: the sizes of A - B and A - C. That between equal bags is the largest."""
    vocabulary: dict[str, int] = {}
    cells = [
        (row, vocabulary.setdefault(word, len(vocabulary)), count * (WORD_WEIGHT + len(word)))
        for row, term in enumerate(analogies.terms)
        for word, count in Counter(term.split()).items()
    ]
    rows, columns, weights = np.array(cells, np.int64).reshape(-1, 3).T
    bags = csr_array((weights, (rows, columns)), (len(analogies.terms), len(vocabulary)))
    sizes = np.empty((2, len(analogies)), np.int64)
    for first in range(0, len(analogies), ROWS_AT_ONCE // 4):
        part = slice(first, first + ROWS_AT_ONCE // 4)
        a, b, c, _ = analogies.rows[part].T
        sizes[:, part] = [abs(bags[a] - bags[other]).sum(1) for other in (b, c)]
    sizes[sizes == 0] = np.iinfo(np.int64).max
    return sizes
