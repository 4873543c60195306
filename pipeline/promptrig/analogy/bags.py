"""Bags of words as numbers: each word has a random 64-bit code, and a bag is the sum of its words'.

Sums and differences of bags are then sums and differences of numbers, modulo 2**64.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from promptrig.analogy import limits

# A phrase of up to this many words is split in every way; a longer one, into a span and the rest.
WORDS_SPLIT_FREELY = 8


def bag_codes(phrases: Sequence[str]) -> np.ndarray:
    sums = [sum(map(_word_code, phrase.split())) % 2**64 for phrase in phrases]
    return np.array(sums, np.uint64)


def difference_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The same for A - B as for B - A, and 0 between equal bags."""
    return np.minimum(first - second, second - first)


def splits(phrases: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each way to take a non-empty part of a phrase: the phrase's index and the part's code."""
    by_length = defaultdict(list)
    for index, phrase in enumerate(phrases):
        by_length[len(phrase.split())].append(index)
    choices = {length: _choices(length) for length in by_length}
    limits.check("splits of phrases", sum(len(by_length[n]) * len(choices[n]) for n in choices))
    owners, parts = [np.empty(0, np.int32)], [np.empty(0, np.uint64)]
    for length, indices in by_length.items():
        words = np.array([list(map(_word_code, phrases[i].split())) for i in indices], np.uint64)
        codes = np.sort(words @ choices[length].T)
        # A repeated word gives the same part twice.
        new = np.diff(codes, prepend=np.uint64(0)) != 0
        owners.append(np.repeat(np.array(indices, np.int32), new.sum(1)))
        parts.append(codes[new])
    return np.concatenate(owners), np.concatenate(parts)


def _choices(length: int) -> np.ndarray:
    """[parts, words]: 1 where the part has the word."""
    positions = np.arange(length)
    if length <= WORDS_SPLIT_FREELY:
        return (np.arange(1, 2**length)[:, None] >> positions & 1).astype(np.uint64)
    starts, ends = np.triu_indices(length + 1, 1)
    spans = (starts[:, None] <= positions) & (positions < ends[:, None])
    return np.concatenate([spans, ~spans[(starts > 0) & (ends < length)]]).astype(np.uint64)


@lru_cache(maxsize=2**17)
def _word_code(word: str) -> int:
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=8).digest())
