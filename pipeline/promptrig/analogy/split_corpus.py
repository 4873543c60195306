"""The split stage: the sets that every analogy run trains and tests on."""

from pathlib import Path

import numpy as np

from promptrig.analogy.patterns import commonest
from promptrig.analogy.sentences import sentence_analogies
from promptrig.analogy.slides import slide_examples
from promptrig.analogy.splits import split, without
from promptrig.analogy.store import (
    MINED,
    Analogies,
    load_set,
    read_manifest,
    save_set,
    write_manifest,
)
from promptrig.analogy.templates import TEMPLATES, overlaps
from promptrig.config.data_specs import AnalogySplitSpec
from promptrig.console import say
from promptrig.files import staged_folder


def run(spec: AnalogySplitSpec, mined_folder: Path, out: Path) -> None:
    mined = read_manifest(mined_folder)
    sentences, sentence_notes = sentence_analogies(spec)
    examples = Analogies.of(slide_examples())
    found = load_set(mined_folder, MINED)
    pool = without(found, [*sentences, *examples])
    sets, withheld = split(pool, spec)
    dropped = {
        "also a sentence analogy": len(found) - len(pool),
        "shares a word difference with unseen": withheld,
        "beyond train_rows": len(pool) - withheld - sum(map(len, sets.values())),
    }
    sets |= {"sa": sentences, "examples": examples}
    notes = [
        f"Phrases come from {mined['description']}.",
        *mined["notes"],
        *sentence_notes,
        *_shortfalls(spec, sets),
    ]
    with staged_folder(out) as draft:
        write_manifest(
            draft,
            description=f"Phrase analogies from {mined['description']}",
            notes=notes,
            splits={name: save_set(draft, name, each) for name, each in sets.items()},
            dropped=dropped,
            patterns=commonest(sets["train"]),
            lengths={name: _lengths(each) for name, each in sets.items()},
            overlaps=overlaps(sets["train"], spec.data_seed),
        )
    for line in (*notes, ", ".join(f"{name} {len(each):,}" for name, each in sets.items())):
        say(line)


def _shortfalls(spec: AnalogySplitSpec, sets: dict[str, Analogies]) -> list[str]:
    wanted = {
        "train": spec.train_rows,
        "validation": spec.validation_rows,
        "pa": spec.test_rows,
        "unseen": spec.test_rows,
        "sa": spec.sentence_rows,
    }
    short = [
        f"{name} has {len(sets[name]):,} of {rows:,}"
        for name, rows in wanted.items()
        if rows and len(sets[name]) < rows
    ]
    return [f"The data has fewer analogies than were asked for: {', '.join(short)}."][: len(short)]


def _lengths(analogies: Analogies) -> dict[int, int]:
    """How many symbolic answered prompts have each number of words, separators included."""
    words = np.array([len(term.split()) for term in analogies.terms], np.int16)
    counts = np.bincount(words[analogies.rows].sum(1) + len(TEMPLATES["symbolic"]))
    return {length: count for length, count in enumerate(counts.tolist()) if count}
