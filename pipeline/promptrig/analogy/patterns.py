"""Bags of words, word differences and patterns as numbers, for millions of analogies at once.

Each word has a random 64-bit code, and a bag's code is the sum of its words' codes. Sums and
differences of bags are then sums and differences of numbers, modulo 2**64.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from promptrig.analogy.arrays import CHUNK_ROWS, runs
from promptrig.analogy.definition import difference, pattern
from promptrig.analogy.store import Analogies

TOP_PATTERNS = 10
# A difference's size counts words first and characters second, as in `definition.pattern`.
WORD_WEIGHT = 2**20


@lru_cache(maxsize=2**17)
def word_code(word: str) -> int:
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=8).digest())


def bag_codes(phrases: Sequence[str]) -> np.ndarray:
    sums = [sum(map(word_code, phrase.split())) % 2**64 for phrase in phrases]
    return np.array(sums, np.uint64)


def difference_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The same for A - B as for B - A, and 0 between equal bags."""
    return np.minimum(first - second, second - first)


def differences(analogies: Analogies) -> np.ndarray:
    """[count, 2]: A - B and A - C."""
    bags = bag_codes(analogies.terms)
    return difference_codes(bags[analogies.rows[:, :1]], bags[analogies.rows[:, 1:3]])


def pattern_codes(analogies: Analogies) -> np.ndarray:
    """A code for each analogy. Two are equal where `definition.pattern` is equal."""
    by_b, by_c = _sizes(analogies)
    chosen = by_c < by_b
    tied = np.flatnonzero(by_b == by_c)
    chosen[tied] = [difference(a, c) < difference(a, b) for a, b, c, _ in analogies[tied]]
    codes = differences(analogies)
    return np.where(chosen, codes[:, 1], codes[:, 0])


def top_patterns(analogies: Analogies) -> list[tuple[str, float]]:
    """The most common patterns, with their shares in percent."""
    _, examples, counts = np.unique(pattern_codes(analogies), return_index=True, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:TOP_PATTERNS]
    shares = (100 * counts[top] / len(analogies)).tolist()
    return list(zip(map(pattern, analogies[examples[top]]), shares, strict=True))


def interleave_patterns(analogies: Analogies) -> np.ndarray:
    """An order of the indices with each pattern's first analogy, then each one's second, ..."""
    codes = pattern_codes(analogies)
    order = np.argsort(codes, kind="stable")
    starts, sizes = runs(codes[order])
    turn = np.empty(len(codes), np.int64)
    turn[order] = np.arange(len(codes)) - np.repeat(starts, sizes)
    return np.argsort(turn, kind="stable")


def _sizes(analogies: Analogies) -> np.ndarray:
    """[2, count]: the sizes of A - B and A - C. Equal bags count as the largest size."""
    vocabulary: dict[str, int] = {}
    cells = [
        (row, vocabulary.setdefault(word, len(vocabulary)), count * (WORD_WEIGHT + len(word)))
        for row, term in enumerate(analogies.terms)
        for word, count in Counter(term.split()).items()
    ]
    rows, columns, weights = np.array(cells, np.int64).reshape(-1, 3).T
    bags = csr_array((weights, (rows, columns)), (len(analogies.terms), len(vocabulary)))
    sizes = np.empty((2, len(analogies)), np.int64)
    for first in range(0, len(analogies), CHUNK_ROWS // 4):
        part = slice(first, first + CHUNK_ROWS // 4)
        a, b, c, _ = analogies.rows[part].T
        sizes[:, part] = [abs(bags[a] - bags[other]).sum(1) for other in (b, c)]
    sizes[sizes == 0] = np.iinfo(np.int64).max
    return sizes
