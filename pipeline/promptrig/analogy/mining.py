"""Mining: from phrases to clusters of ratios, and from those to distinct analogies.

A cluster is a set of ratios of which any two make an analogy. The result does not depend on the
order of the phrases.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist, cpdist

from promptrig.analogy.arrays import (
    CHUNK_ROWS,
    count_pairs,
    is_run_start,
    pairs_within,
    ranges,
    runs,
)
from promptrig.analogy.definition import Analogy
from promptrig.analogy.patterns import bag_codes, top_patterns
from promptrig.analogy.ratios import MiningLimitExceeded, candidate_ratios, check_limit
from promptrig.analogy.store import (
    MINED,
    PHRASES,
    Analogies,
    read_manifest,
    save_set,
    write_manifest,
)
from promptrig.analogy.text import normalise
from promptrig.console import say
from promptrig.data.splitting import shuffle_key
from promptrig.data.text import read_lines
from promptrig.errors import UserError
from promptrig.files import read_json, staged_folder

# A longer phrase is left out.
MAX_WORDS = 64
# Most groups are this small, and are cliques already or have no link. They are tested in bulk.
SMALL_GROUP = 16
# The manifest shows this many clusters, and this many ratios of each.
EXAMPLE_CLUSTERS = 6
RATIOS_SHOWN = 8


@dataclass(frozen=True)
class Clusters:
    """`ratios` [count, 2] holds indices of phrases, one cluster after another."""

    ratios: np.ndarray
    sizes: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


@dataclass(frozen=True)
class MiningResult:
    # In canonical form and sorted. Its terms are the phrases that were mined.
    analogies: Analogies
    clusters: Clusters
    # What was left out, and why. Callers must show these to the user.
    notes: list[str]


def mine_analogies(phrases: Iterable[str]) -> MiningResult:
    """`phrases` are in the form that `text.normalise` gives."""
    given = set(phrases) - {""}
    usable = sorted(phrase for phrase in given if len(phrase.split()) <= MAX_WORDS)
    notes = []
    if long := len(given) - len(usable):
        notes.append(f"Left out for having more than {MAX_WORDS} words: {long:,} phrases.")
    kept, reason = usable, ""
    while True:
        try:
            clusters = find_clusters(kept)
            break
        except MiningLimitExceeded as error:
            reason = reason or str(error)
            # The work shrinks with up to the fourth power of the share of phrases kept.
            count = int(len(kept) * min(0.9, error.excess**-0.3))
        kept = sorted(sorted(kept, key=lambda phrase: shuffle_key(0, phrase))[:count])
    if reason:
        notes.append(
            f"Only a random {len(kept):,} of the {len(usable):,} phrases were mined: "
            f"all of them give {reason}."
        )
    return MiningResult(Analogies(kept, _distinct_analogies(clusters)), clusters, notes)


# Clusters


def find_clusters(phrases: Sequence[str]) -> Clusters:
    texts = np.array(phrases, object)
    groups = _groups(phrases, texts)
    pairs = count_pairs(groups.sizes)
    check_limit("pairs of ratios", pairs)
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
        for clique in _clique_cover(_links(texts[groups.ratios[start : start + size]])):
            # Cliques overlap, so they can hold more pairs than their group.
            pairs += len(clique) * (len(clique) - 1) // 2
            check_limit("pairs of ratios", pairs)
            members.append(start + clique)
            kept_sizes.append(np.array([len(clique)]))
    return Clusters(groups.ratios[np.concatenate(members)], np.concatenate(kept_sizes))


def _groups(phrases: Sequence[str], texts: np.ndarray) -> Clusters:
    """Two or more ratios with equal word difference and equal d(A, B), the shorter term first."""
    bags = bag_codes(phrases)
    a, b = candidate_ratios(phrases, bags)
    lengths = np.array([len(phrase) for phrase in phrases], np.int32)
    swapped = np.where(
        lengths[a] == lengths[b], bags[a] - bags[b] > bags[b] - bags[a], lengths[a] > lengths[b]
    )
    a, b = np.where(swapped, b, a), np.where(swapped, a, b)
    difference, distance = bags[a] - bags[b], _distances(texts, a, b)
    order = np.lexsort((distance, difference))
    _, sizes = runs(difference[order], distance[order])
    order = order[np.repeat(sizes > 1, sizes)]
    return Clusters(np.stack([a[order], b[order]], 1), sizes[sizes > 1])


def _distances(texts: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    distances = np.empty(len(first), np.int32)
    for start in range(0, len(first), CHUNK_ROWS):
        part = slice(start, start + CHUNK_ROWS)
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


def _clique_cover(links: np.ndarray) -> Iterator[np.ndarray]:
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


# Analogies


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
    rows = rows[is_run_start(*rows.T)]
    return rows.astype(np.int32)


def _canonical(rows: np.ndarray) -> np.ndarray:
    """`definition.canonical`, for indices of sorted phrases."""
    a, b, c, d = rows.T
    ends, means = (np.minimum(a, d), np.maximum(a, d)), (np.minimum(b, c), np.maximum(b, c))
    kept = np.stack([ends[0], *means, ends[1]], 1)
    swapped = np.stack([means[0], *ends, means[1]], 1)
    return np.where((ends[0] < means[0])[:, None], kept, swapped)


# The mining stage, and `promptrig analogy mine`


def mine_corpus(phrases_folder: Path, out: Path) -> None:
    """Mine the parse stage's phrases, and write the analogies and a manifest to `out`."""
    parsed = read_manifest(phrases_folder)
    mined = mine_analogies(read_json(phrases_folder / PHRASES))
    counts = {"clusters": len(mined.clusters.sizes), "analogies": len(mined.analogies)}
    with staged_folder(out) as draft:
        write_manifest(
            draft,
            description=parsed["description"],
            notes=parsed["notes"] + mined.notes,
            counts=parsed["counts"] | counts,
            cluster_sizes=dict(sorted(Counter(mined.clusters.sizes.tolist()).items())),
            patterns=top_patterns(mined.analogies),
            examples=_examples(mined),
            splits={MINED: save_set(draft, MINED, mined.analogies)},
        )
    summary = f"{counts['analogies']:,} analogies in {counts['clusters']:,} clusters."
    for line in (*mined.notes, summary):
        say(line)


def _examples(mined: MiningResult) -> list[list[list[str]]]:
    """Clusters from the largest to the smallest, at even steps among the sizes that occur."""
    clusters, terms = mined.clusters, mined.analogies.terms
    sizes, first_of_size = np.unique(clusters.sizes, return_index=True)
    steps = np.linspace(len(sizes) - 1, 0, min(EXAMPLE_CLUSTERS, len(sizes))).round().astype(int)
    examples = []
    for start, size in zip(clusters.starts[first_of_size[steps]], sizes[steps], strict=True):
        shown = start + np.linspace(0, size - 1, min(size, RATIOS_SHOWN)).round().astype(int)
        examples.append([[terms[a], terms[b]] for a, b in clusters.ratios[shown].tolist()])
    return examples


def mine_file(
    path: Path,
    parser: str | None = None,
    shortest: int = 2,
    longest: int = 6,
    encoding: str | None = None,
) -> Analogies:
    """Mine the constituents of a file's trees, or its lines of text.

    With a `parser`, the lines are parsed and their constituents are mined.
    """
    # This imports NLTK, which the mining stage does not need.
    from promptrig.analogy.parsing import (
        extract_phrases,
        load_parser,
        looks_like_trees,
        parse,
        read_trees,
    )

    if shortest > longest:
        raise UserError(f"The shortest phrase, {shortest} words, exceeds the longest, {longest}.")
    lines = [line for line in read_lines(path, encoding) if line.strip()]
    if not lines:
        raise UserError(f"{path} is empty.")
    text = "\n".join(lines)
    has_trees = looks_like_trees(text)
    if has_trees and parser:
        raise UserError(f"{path} holds trees already, so it needs no parser.")
    if has_trees or parser:
        trees = parse(load_parser(parser), lines) if parser else read_trees(text)
        found = extract_phrases(trees, shortest, longest)
        if found.unparsed == found.sentences:
            raise UserError(f"No sentence of {path} has a usable tree. Do its brackets match?")
        phrases, notes = found.phrases, found.notes()
        source = f"phrases of {found.sentences:,} trees"
    else:
        phrases, notes, source = set(map(normalise, lines)), [], "lines of text, each taken whole"
    mined = mine_analogies(phrases)
    summary = f"{len(mined.analogies):,} analogies among {len(phrases):,} distinct {source}."
    for line in (*notes, *mined.notes, summary):
        say(line)
    return mined.analogies


def write_tsv(analogies: Iterable[Analogy], stream: TextIO) -> None:
    """Write one analogy a line, with no header. Terms hold no tab, so nothing is quoted."""
    stream.writelines("\t".join(analogy) + "\n" for analogy in analogies)
