"""The mining stage: from phrases to clusters and their distinct analogies."""

from collections import Counter
from pathlib import Path

import numpy as np

from promptrig.analogy.mining import Mined, mine_analogies
from promptrig.analogy.patterns import commonest
from promptrig.analogy.store import MINED, PHRASES, read_manifest, save_set, write_manifest
from promptrig.console import say
from promptrig.files import read_json, staged_folder

EXAMPLE_CLUSTERS = 6
RATIOS_SHOWN = 8


def run(phrases_folder: Path, out: Path) -> None:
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
            patterns=commonest(mined.analogies),
            examples=_examples(mined),
            splits={MINED: save_set(draft, MINED, mined.analogies)},
        )
    summary = f"{counts['analogies']:,} analogies in {counts['clusters']:,} clusters."
    for line in (*mined.notes, summary):
        say(line)


def _examples(mined: Mined) -> list[list[list[str]]]:
    """Clusters from the largest to the smallest, at even steps among the sizes that occur."""
    clusters, terms = mined.clusters, mined.analogies.terms
    sizes, first_of_size = np.unique(clusters.sizes, return_index=True)
    steps = np.linspace(len(sizes) - 1, 0, min(EXAMPLE_CLUSTERS, len(sizes))).round().astype(int)
    examples = []
    for start, size in zip(clusters.starts[first_of_size[steps]], sizes[steps], strict=True):
        shown = start + np.linspace(0, size - 1, min(size, RATIOS_SHOWN)).round().astype(int)
        examples.append([[terms[a], terms[b]] for a, b in clusters.ratios[shown].tolist()])
    return examples
