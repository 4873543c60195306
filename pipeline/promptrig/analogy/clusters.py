"""Analogical clusters: sets of ratios of which any two make an analogy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist, cpdist

from promptrig.analogy import limits
from promptrig.analogy.arrays import ROWS_AT_ONCE, count_pairs, pairs_within, ranges, runs
from promptrig.analogy.bags import bag_codes
from promptrig.analogy.ratios import candidate_ratios

# Most groups are this small, and are cliques already or have no link. They are tested in bulk.
SMALL_GROUP = 16


@dataclass(frozen=True)
class Clusters:
    """`ratios` [count, 2] holds indices of phrases, one cluster after another."""

    ratios: np.ndarray
    sizes: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


def find_clusters(phrases: Sequence[str]) -> Clusters:
    texts = np.array(phrases, object)
    groups = _groups(phrases, texts)
    pairs = count_pairs(groups.sizes)
    limits.check("pairs of ratios", pairs)
    starts, sizes, (a, b) = groups.starts, groups.sizes, groups.ratios.T
    small = sizes <= SMALL_GROUP
    links = np.zeros(len(sizes), np.int64)
    for one, other in pairs_within(starts[small], sizes[small]):
        linked = _distances(texts, a[one], a[other]) == _distances(texts, b[one], b[other])
        np.add.at(links, np.searchsorted(starts, one[linked], "right") - 1, 1)
    whole = links == sizes * (sizes - 1) // 2
    members, kept_sizes = [ranges(starts[whole], sizes[whole])], [sizes[whole]]
    pairs = count_pairs(sizes[whole])
    undecided = ~whole & (~small | (links > 0))
    for start, size in zip(starts[undecided].tolist(), sizes[undecided].tolist(), strict=True):
        for clique in _cover(_links(texts[groups.ratios[start : start + size]])):
            # Cliques overlap, so they can hold more pairs than their group.
            pairs += len(clique) * (len(clique) - 1) // 2
            limits.check("pairs of ratios", pairs)
            members.append(start + clique)
            kept_sizes.append(np.array([len(clique)]))
    return Clusters(groups.ratios[np.concatenate(members)], np.concatenate(kept_sizes))


def _groups(phrases: Sequence[str], texts: np.ndarray) -> Clusters:
    """Two or more ratios with equal word difference and equal d(A, B), the shorter term first."""
    bags = bag_codes(phrases)
    a, b = candidate_ratios(phrases, bags)
    lengths = np.array([len(phrase) for phrase in phrases], np.int32)
    turned = np.where(
        lengths[a] == lengths[b], bags[a] - bags[b] > bags[b] - bags[a], lengths[a] > lengths[b]
    )
    a, b = np.where(turned, b, a), np.where(turned, a, b)
    difference, distance = bags[a] - bags[b], _distances(texts, a, b)
    order = np.lexsort((distance, difference))
    _, sizes = runs(difference[order], distance[order])
    order = order[np.repeat(sizes > 1, sizes)]
    return Clusters(np.stack([a[order], b[order]], 1), sizes[sizes > 1])


def _distances(texts: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    distances = np.empty(len(first), np.int32)
    for start in range(0, len(first), ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        sides = texts[first[part]].tolist(), texts[second[part]].tolist()
        distances[part] = cpdist(*sides, scorer=Indel.distance, dtype=np.int32)
    return distances


def _links(ratios: np.ndarray) -> np.ndarray:
    """Where d(A, C) = d(B, D). Ratios that repeat a term on one side fail this: only one is 0."""
    left, right = (
        cdist(side, side, scorer=Indel.distance, dtype=np.int32) for side in ratios.T.tolist()
    )
    links: np.ndarray = left == right
    np.fill_diagonal(links, False)
    return links


def _cover(links: np.ndarray) -> Iterator[np.ndarray]:
    """Maximal cliques that hold every linked node, each grown greedily by falling degree."""
    degrees = links.sum(1)
    order = np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]
    # Sets of nodes are the bits of an integer, the highest degree lowest.
    rows = np.packbits(links[np.ix_(order, order)], axis=1, bitorder="little")
    neighbours = [int.from_bytes(row.tobytes(), "little") for row in rows]
    everyone = uncovered = (1 << len(order)) - 1
    while uncovered:
        clique, candidates = [], everyone
        while candidates:
            preferred = candidates & uncovered or candidates
            node = (preferred & -preferred).bit_length() - 1
            clique.append(node)
            candidates &= neighbours[node]
            uncovered &= ~(1 << node)
        yield np.sort(order[clique])
