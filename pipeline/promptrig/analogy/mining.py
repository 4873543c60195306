"""From phrases to clusters to distinct analogies. The order of the phrases has no effect."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from promptrig.analogy import limits
from promptrig.analogy.arrays import count_pairs, firsts, pairs_within
from promptrig.analogy.clusters import Clusters, find_clusters
from promptrig.analogy.store import Analogies
from promptrig.data.drawing import draw


@dataclass(frozen=True)
class Mined:
    # In canonical form and sorted. Its terms are the phrases that were mined.
    analogies: Analogies
    clusters: Clusters
    # What was left out, and why. Whoever mines must show these.
    notes: list[str]


def mine_analogies(phrases: Iterable[str]) -> Mined:
    """`phrases` are in the form that `words.normalise` gives."""
    given = set(phrases) - {""}
    usable = sorted(phrase for phrase in given if len(phrase.split()) <= limits.MOST_WORDS)
    notes = []
    if long := len(given) - len(usable):
        notes.append(f"Left out for having more than {limits.MOST_WORDS} words: {long:,} phrases.")
    kept, reason = usable, ""
    while True:
        try:
            clusters = find_clusters(kept)
            break
        except limits.TooMuch as error:
            reason = reason or str(error)
            # Analogies fall with up to the fourth power of the share that is kept.
            count = int(len(kept) * min(0.9, error.excess**-0.3))
        kept = sorted(sorted(kept, key=lambda phrase: draw(0, phrase))[:count])
    if reason:
        notes.append(
            f"Only a random {len(kept):,} of the {len(usable):,} phrases were mined: "
            f"all of them give {reason}."
        )
    return Mined(Analogies(kept, _distinct_analogies(clusters)), clusters, notes)


def _distinct_analogies(clusters: Clusters) -> np.ndarray:
    # Big-endian, so that rows sort in place as bytes and come out in the order of their numbers.
    rows = np.empty((count_pairs(clusters.sizes), 4), ">i4")
    filled = 0
    for one, other in pairs_within(clusters.starts, clusters.sizes):
        rows[filled : filled + len(one)] = _canonical(
            np.hstack([clusters.ratios[one], clusters.ratios[other]])
        )
        filled += len(one)
    rows.view("S16").sort(axis=0)
    rows = rows[firsts(*rows.T)]
    return rows.astype(np.int32)


def _canonical(rows: np.ndarray) -> np.ndarray:
    """`definition.canonical`, for indices of sorted phrases."""
    a, b, c, d = rows.T
    ends, means = (np.minimum(a, d), np.maximum(a, d)), (np.minimum(b, c), np.maximum(b, c))
    kept, turned = np.stack([ends[0], *means, ends[1]], 1), np.stack([means[0], *ends, means[1]], 1)
    return np.where((ends[0] < means[0])[:, None], kept, turned)
