"""The split stage: the sets that every analogy run trains and tests on.

Phrase analogies go to `train`, `validation` and the test sets `pa` and `unseen`. The test set `sa`
has sentence analogies, from a user's file or mined from Tatoeba.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from promptrig.analogy.definition import (
    FORMS,
    POSITIONS,
    Analogy,
    canonical,
    is_analogy,
    slide_examples,
)
from promptrig.analogy.mining import mine_analogies
from promptrig.analogy.patterns import differences, interleave_patterns, top_patterns
from promptrig.analogy.sources import (
    TATOEBA_FILE,
    TATOEBA_HUB_CONFIG,
    TATOEBA_HUB_NAME,
    TATOEBA_HUB_REVISION,
)
from promptrig.analogy.store import (
    MINED,
    Analogies,
    load_set,
    read_manifest,
    save_set,
    write_manifest,
)
from promptrig.analogy.templates import TEMPLATES, overlaps
from promptrig.analogy.text import normalise
from promptrig.console import say
from promptrig.data.csv_tables import csv_rows
from promptrig.data.origins import data_folder, hub_dataset, require_file
from promptrig.data.readers import JSON_SUFFIXES, format_suffix, read_columns
from promptrig.data.splitting import shuffle_key
from promptrig.data.text import read_lines
from promptrig.environment import in_project
from promptrig.errors import UserError
from promptrig.files import staged_folder
from promptrig.specs import AnalogySplitSpec, Sizes

# The default size of a validation or test set, which is the paper's.
HELD_OUT_ROWS = 1000
# No held-out set takes more of a small corpus than this.
MAX_HELD_OUT_SHARE = 0.1
# The number of analogies grows with the fourth power of this, so it cannot be much lower.
MAX_SENTENCES = 100_000
NOT_THE_PAPERS = "It is not the paper's set, which is not public."


def split_corpus(spec: AnalogySplitSpec, mined_folder: Path, out: Path) -> None:
    """Split the mining stage's analogies, and write every set and a manifest to `out`."""
    mined = read_manifest(mined_folder)
    sentences, sentence_notes = sentence_analogies(spec)
    examples = Analogies.of(slide_examples())
    found = load_set(mined_folder, MINED)
    available = without(found, [*sentences, *examples])
    sets, withheld = split(available, spec)
    dropped = {
        "also a sentence analogy": len(found) - len(available),
        "shares a word difference with unseen": withheld,
        "beyond train_rows": len(available) - withheld - sum(map(len, sets.values())),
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
            patterns=top_patterns(sets["train"]),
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
    note = f"The data has fewer analogies than were asked for: {', '.join(short)}."
    return [note] if short else []


def _lengths(analogies: Analogies) -> dict[int, int]:
    """How many symbolic answered prompts have each number of words, separators included."""
    words = np.array([len(term.split()) for term in analogies.terms], np.int16)
    counts = np.bincount(words[analogies.rows].sum(1) + len(TEMPLATES["symbolic"]))
    return {length: count for length, count in enumerate(counts.tolist()) if count}


# Phrase analogies


def split(analogies: Analogies, sizes: Sizes) -> tuple[dict[str, Analogies], int]:
    """The sets, and how many analogies are in none because they share a difference with `unseen`.

    `analogies` are distinct and canonical. The held-out sets do not depend on `train_rows`.
    """
    limit = int(MAX_HELD_OUT_SHARE * len(analogies))
    if not limit:
        raise UserError(f"{len(analogies)} analogies are too few to split. Use a larger corpus.")
    test_rows = min(sizes.test_rows or HELD_OUT_ROWS, limit)
    validation_rows = min(sizes.validation_rows or HELD_OUT_ROWS, limit)
    rng = np.random.default_rng(sizes.data_seed)
    shuffled = in_random_forms(analogies[rng.permutation(len(analogies))], rng)
    unseen, rest = _hold_out_patterns(shuffled, test_rows)
    sets = {
        "train": rest[test_rows + validation_rows :][: sizes.train_rows],
        "validation": rest[test_rows : test_rows + validation_rows],
        "pa": rest[:test_rows],
        "unseen": unseen,
    }
    return sets, len(analogies) - len(unseen) - len(rest)


def in_random_forms(analogies: Analogies, rng: np.random.Generator) -> Analogies:
    """Each in one of its 8 forms, so that no position is special."""
    orders = np.array(FORMS, np.int8)[rng.integers(len(FORMS), size=len(analogies))]
    return Analogies(analogies.terms, np.take_along_axis(analogies.rows, orders, 1))


def without(analogies: Analogies, others: Iterable[Analogy]) -> Analogies:
    """The canonical `analogies` that are none of `others` in any form."""
    unwanted = set(map(canonical, others))
    terms = {term for analogy in unwanted for term in analogy}
    shared = np.array([term in terms for term in analogies.terms], bool)
    suspects = np.flatnonzero(shared[analogies.rows].all(1))
    keep = np.ones(len(analogies), bool)
    keep[suspects] = [analogy not in unwanted for analogy in analogies[suspects]]
    return analogies[keep]


def _hold_out_patterns(analogies: Analogies, rows: int) -> tuple[Analogies, Analogies]:
    """A test set, and the analogies that have neither word difference in common with any of it."""
    _, codes, counts = np.unique(differences(analogies), return_inverse=True, return_counts=True)
    # Only rare differences are held out, so that training loses little: "+ of" is half of all.
    cost = counts[codes].sum(1)
    rare = np.flatnonzero(cost <= max(MAX_HELD_OUT_SHARE * len(analogies) / rows, cost.min()))
    chosen = rare[interleave_patterns(analogies[rare])[:rows]]
    held = np.zeros(len(counts), bool)
    held[codes[chosen]] = True
    rest = analogies[~(held[codes[:, 0]] | held[codes[:, 1]])]
    if len(rest) <= 2 * MAX_HELD_OUT_SHARE * len(analogies):
        raise UserError(
            f"The {len(analogies):,} analogies have too few patterns to keep some out of training. "
            "Use a larger or more varied corpus."
        )
    return analogies[chosen], rest


# Sentence analogies


def sentence_analogies(spec: AnalogySplitSpec) -> tuple[Analogies, list[str]]:
    """The set, and the notes that tables print about it."""
    if spec.sentences_file is not None:
        return _from_file(in_project(spec.sentences_file), spec)
    sentences = sorted({line.lower() for line in _tatoeba(spec)})
    sentences.sort(key=lambda sentence: shuffle_key(spec.data_seed, sentence))
    mined = mine_analogies(map(normalise, sentences[:MAX_SENTENCES]))
    for note in mined.notes:
        say(f"Sentence analogies: {note}")
    source = "the bundled sample's sentences" if spec.origin == "sample" else "Tatoeba"
    found = without(mined.analogies, slide_examples())
    if not found:
        raise UserError(
            f"There is no analogy among the {len(sentences):,} sentences of {source}. "
            "Add sentences, or name a file of analogies in `sentences_file`."
        )
    rng = np.random.default_rng(spec.data_seed)
    found = found[rng.permutation(len(found))]
    chosen = in_random_forms(found[interleave_patterns(found)[: spec.sentence_rows]], rng)
    note = f"SA holds formal analogies mined from {source}, few of each pattern. {NOT_THE_PAPERS}"
    return chosen, [note]


def _tatoeba(spec: AnalogySplitSpec) -> list[str]:
    if spec.origin == "download":
        table = hub_dataset(TATOEBA_HUB_NAME, TATOEBA_HUB_CONFIG, TATOEBA_HUB_REVISION, "train")
        return [sentence for sentence in table["english"][:] if sentence]
    path = require_file(data_folder(spec.origin, spec.data_dir), TATOEBA_FILE)
    return [line for line in read_lines(path) if line.strip()]


def _from_file(path: Path, spec: AnalogySplitSpec) -> tuple[Analogies, list[str]]:
    """The user's analogies stay in the form that they are given in."""
    given = read_analogies(path)
    distinct: dict[Analogy, Analogy] = {}
    for analogy in given:
        distinct.setdefault(canonical(analogy), analogy)
    sampled = np.random.default_rng(spec.data_seed).permutation(len(distinct))[: spec.sentence_rows]
    chosen = Analogies.of(distinct.values())[np.sort(sampled)]
    notes = [f"SA holds {len(chosen):,} of the {len(given):,} analogies in {path.name}."]
    if repeats := len(given) - len(distinct):
        notes.append(f"Left out of SA for repeating another in one of its 8 forms: {repeats:,}.")
    if informal := sum(not is_analogy(analogy) for analogy in chosen):
        notes.append(f"Kept in SA though they do not meet the formal definition: {informal:,}.")
    return chosen, notes


def read_analogies(path: Path) -> list[Analogy]:
    """A table with the columns A, B, C and D. TSV and CSV may lack the header."""
    suffix = format_suffix(path)
    if suffix in (*JSON_SUFFIXES, ".parquet", ".xlsx"):
        table = read_columns(path, POSITIONS)
        rows = {f"row {n}": [row[name] for name in POSITIONS] for n, row in enumerate(table, 1)}
    else:
        rows = _delimited(path, is_csv=suffix == ".csv")
    analogies = []
    for place, fields in rows.items():
        terms = [normalise(field) for field in fields]
        if len(terms) != len(POSITIONS) or not all(terms):
            raise UserError(
                f"{path}, {place} has {sum(map(bool, terms))} terms in {len(terms)} columns. "
                "An analogy has four, A, B, C and D, between tabs or, in a .csv file, commas."
            )
        analogies.append(Analogy(*terms))
    if not analogies:
        raise UserError(f"{path} holds no analogy.")
    return analogies


def _delimited(path: Path, is_csv: bool) -> dict[str, list[str]]:
    """The rows by their place. Quotes in TSV are text, as `promptrig analogy mine` writes them."""
    lines = [f"{line}\n" for line in read_lines(path)]
    separator = "\t"
    if is_csv:
        separator = ";" if sum(line.count(";") - line.count(",") for line in lines) > 0 else ","
    rows = list(csv_rows(lines, str(path), separator, quoted=is_csv))
    if rows and tuple(name.strip().upper() for name in rows[0][1]) == POSITIONS:
        del rows[0]
    return {f"line {line}": row for line, row in rows}
