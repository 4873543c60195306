"""The first step of mining: the ratios A : B that share a word and have a partner C : D.

A partner has the same word difference. Split every phrase into a shared part and a remainder,
and let the phrase be an edge between the two. Then A = S + P, B = S + Q, C = T + P and D = T + Q
are a cycle of four edges. Cycles are listed as Chiba and Nishizeki (1985) do, each from its node of
highest degree, so phrases that merely share "the" are never paired with one another.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from promptrig.analogy.arrays import chunks, count_pairs, distinct, pairs_within, ranges, runs
from promptrig.analogy.patterns import word_code

# Each amount is counted before its memory is allocated. Past any limit, a sample is mined.
LIMITS = {
    "splits of phrases": 20_000_000,
    "steps between splits": 500_000_000,
    "candidate ratios": 30_000_000,
    "pairs of ratios": 40_000_000,
}
# A phrase of up to this many words is split in every way; a longer one, into a span and the rest.
MAX_WORDS_ALL_SUBSETS = 8

# Two edges in a row, as their phrases; the sizes of the runs of such paths that have the same
# ends; and for each run, whether its ends are shared parts.
Paths = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class MiningLimitExceeded(Exception):
    def __init__(self, what: str, count: int) -> None:
        super().__init__(f"{count:,} {what}, and the limit is {LIMITS[what]:,}")
        # How many times over the limit the count is.
        self.excess = count / LIMITS[what]


def check_limit(what: str, count: int) -> None:
    if count > LIMITS[what]:
        raise MiningLimitExceeded(what, count)


def candidate_ratios(phrases: Sequence[str], bags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices of A and of B, with A < B, each ratio once."""
    keys, count = [np.empty(0, np.int64)], 0
    for first, second, sizes, between_shared in _paths(*_edges(phrases, bags)):
        starts = np.cumsum(sizes) - sizes
        count += int(sizes[~between_shared].sum()) + 2 * count_pairs(sizes[between_shared])
        if count > LIMITS["candidate ratios"]:
            continue  # Keep counting, to report by how much the limit is exceeded.
        rows = ranges(starts[~between_shared], sizes[~between_shared])
        keys.append(_keys(first[rows], second[rows], len(phrases)))
        for one, other in pairs_within(starts[between_shared], sizes[between_shared]):
            keys += [_keys(side[one], side[other], len(phrases)) for side in (first, second)]
    check_limit("candidate ratios", count)
    joined = np.concatenate(keys)
    del keys
    a, b = (side.astype(np.int32) for side in np.divmod(distinct(joined), max(len(phrases), 1)))
    differ = bags[a] != bags[b]
    return a[differ], b[differ]


def _keys(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    return distinct(np.minimum(a, b).astype(np.int64) * count + np.maximum(a, b))


def _edges(phrases: Sequence[str], bags: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The phrase, shared part and remainder of each edge that could be in a cycle.

    Shared parts have even numbers, and remainders odd ones.
    """
    owners, shared = _parts(phrases)
    # Most nodes have one edge and are in no cycle. Dropping them leaves more such nodes.
    while True:
        before = len(owners)
        keep = _repeated(shared)
        owners, shared = owners[keep], shared[keep]
        keep = _repeated(bags[owners] - shared)
        owners, shared = owners[keep], shared[keep]
        if len(owners) >= 0.9 * before:
            break
    left, right = (np.unique_inverse(codes)[1] for codes in (shared, bags[owners] - shared))
    return owners, (2 * left).astype(np.int32), (2 * right + 1).astype(np.int32)


def _parts(phrases: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each way to take a non-empty part of a phrase: the phrase's index and the part's code."""
    by_length = defaultdict(list)
    for index, phrase in enumerate(phrases):
        by_length[len(phrase.split())].append(index)
    choices = {length: _subset_masks(length) for length in by_length}
    check_limit("splits of phrases", sum(len(by_length[n]) * len(choices[n]) for n in choices))
    owners, parts = [np.empty(0, np.int32)], [np.empty(0, np.uint64)]
    for length, indices in by_length.items():
        words = np.array([list(map(word_code, phrases[i].split())) for i in indices], np.uint64)
        codes = np.sort(words @ choices[length].T)
        # A repeated word gives the same part twice.
        new = np.diff(codes, prepend=np.uint64(0)) != 0
        owners.append(np.repeat(np.array(indices, np.int32), new.sum(1)))
        parts.append(codes[new])
    return np.concatenate(owners), np.concatenate(parts)


def _subset_masks(length: int) -> np.ndarray:
    """[parts, words]: 1 where the part has the word."""
    positions = np.arange(length)
    if length <= MAX_WORDS_ALL_SUBSETS:
        return (np.arange(1, 2**length)[:, None] >> positions & 1).astype(np.uint64)
    starts, ends = np.triu_indices(length + 1, 1)
    spans = (starts[:, None] <= positions) & (positions < ends[:, None])
    return np.concatenate([spans, ~spans[(starts > 0) & (ends < length)]]).astype(np.uint64)


def _repeated(values: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    ordered = values[order]
    same = ordered[1:] == ordered[:-1]
    repeated = np.zeros(len(values), bool)
    repeated[order[1:][same]] = repeated[order[:-1][same]] = True
    return repeated


def _paths(owners: np.ndarray, left: np.ndarray, right: np.ndarray) -> Iterator[Paths]:
    """Paths top - middle - end on which no node outranks the top, where two have the same ends."""
    node_of_rank = np.argsort(np.bincount(np.concatenate([left, right])), kind="stable")
    rank = np.argsort(node_of_rank).astype(np.int32)
    # Each edge from both of its ends, sorted, so that a node's neighbours rise in rank.
    middle, neighbour = rank[np.concatenate([left, right])], rank[np.concatenate([right, left])]
    order = np.lexsort((neighbour, middle))
    middle, neighbour, phrase = middle[order], neighbour[order], np.tile(owners, 2)[order]

    upward = np.flatnonzero(neighbour > middle)
    upward = upward[np.argsort(neighbour[upward], kind="stable")]
    lowest = np.searchsorted(middle, middle[upward])
    # Phrases with the same words in another order are parallel edges, so an end may be the top.
    starts, sizes = runs(middle, neighbour)
    steps = np.repeat(starts + sizes, sizes)[upward] - lowest
    check_limit("steps between splits", int(steps.sum()))

    starts, sizes = runs(neighbour[upward])
    for tops in chunks(np.add.reduceat(steps, starts)):
        rows = ranges(starts[tops], sizes[tops])
        first, second = np.repeat(upward[rows], steps[rows]), ranges(lowest[rows], steps[rows])
        first, second = first[first != second], second[first != second]
        ends = neighbour[first].astype(np.int64) * len(rank) + neighbour[second]
        order = np.argsort(ends)
        run_starts, run_sizes = runs(ends[order])
        cycles = run_sizes > 1
        top = node_of_rank[neighbour[first[order[run_starts[cycles]]]]]
        order = order[np.repeat(cycles, run_sizes)]
        yield phrase[first[order]], phrase[second[order]], run_sizes[cycles], top % 2 == 0
