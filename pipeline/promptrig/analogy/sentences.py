"""Sentence analogies: from a user's file of four columns, or mined from Tatoeba."""

import csv
from pathlib import Path

import numpy as np

from promptrig.analogy.definition import POSITIONS, Analogy, canonical, is_analogy
from promptrig.analogy.mining import mine_analogies
from promptrig.analogy.patterns import varied
from promptrig.analogy.slides import slide_examples
from promptrig.analogy.sources import TATOEBA_FILE
from promptrig.analogy.splits import in_random_forms, without
from promptrig.analogy.store import Analogies
from promptrig.analogy.words import normalise
from promptrig.config.data_specs import AnalogySplitSpec
from promptrig.console import say
from promptrig.data import downloads
from promptrig.data.drawing import draw
from promptrig.data.sources import data_folder, require_file
from promptrig.data.tabular import read_columns, read_lines
from promptrig.environment import in_project
from promptrig.errors import UserError

HUB_NAME = "sentence-transformers/parallel-sentences-tatoeba"
HUB_CONFIG = "en-fr"
HUB_COLUMN = "english"
# Analogies fall with the fourth power of the share of sentences, so this cannot be much lower.
SENTENCES_MINED = 100_000
NOT_THE_PAPERS = "It is not the paper's set, which is not public."


def sentence_analogies(spec: AnalogySplitSpec) -> tuple[Analogies, list[str]]:
    """The set, and the notes that tables print about it."""
    if spec.sentences_file is not None:
        return _from_file(in_project(spec.sentences_file), spec)
    sentences = sorted({line.lower() for line in _tatoeba(spec)})
    sentences.sort(key=lambda sentence: draw(spec.data_seed, sentence))
    mined = mine_analogies(map(normalise, sentences[:SENTENCES_MINED]))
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
    chosen = in_random_forms(found[varied(found)[: spec.sentence_rows]], rng)
    note = f"SA holds formal analogies mined from {source}, few of each pattern. {NOT_THE_PAPERS}"
    return chosen, [note]


def read_analogies(path: Path) -> list[Analogy]:
    """A table with the columns A, B, C and D. TSV and CSV may lack the header."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".json", ".jsonl", ".ndjson", ".parquet", ".xlsx"):
        table = read_columns(path, POSITIONS)
        rows = {f"row {n}": [row[name] for name in POSITIONS] for n, row in enumerate(table, 1)}
    else:
        rows = _delimited(path, quoted=suffix == ".csv")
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


def _delimited(path: Path, quoted: bool) -> dict[str, list[str]]:
    lines = [f"{line}\n" for line in read_lines(path)]
    if quoted:
        semicolons = sum(line.count(";") - line.count(",") for line in lines) > 0
        reader = csv.reader(lines, delimiter=";" if semicolons else ",", strict=True)
    else:
        reader = csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    try:
        rows = [(f"line {reader.line_num}", row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num} cannot be read: {error}.") from None
    has_header = bool(rows) and tuple(name.strip().upper() for name in rows[0][1]) == POSITIONS
    return dict(rows[has_header:])


def _from_file(path: Path, spec: AnalogySplitSpec) -> tuple[Analogies, list[str]]:
    """The user's analogies stay in the form that they are given in."""
    given = read_analogies(path)
    distinct: dict[Analogy, Analogy] = {}
    for analogy in given:
        distinct.setdefault(canonical(analogy), analogy)
    drawn = np.random.default_rng(spec.data_seed).permutation(len(distinct))[: spec.sentence_rows]
    chosen = Analogies.of(distinct.values())[np.sort(drawn)]
    notes = [f"SA holds {len(chosen):,} of the {len(given):,} analogies in {path.name}."]
    if repeats := len(given) - len(distinct):
        notes.append(f"Left out of SA for repeating another in one of its 8 forms: {repeats:,}.")
    if informal := sum(not is_analogy(analogy) for analogy in chosen):
        notes.append(f"Kept in SA though they do not meet the formal definition: {informal:,}.")
    return chosen, notes


def _tatoeba(spec: AnalogySplitSpec) -> list[str]:
    if spec.origin == "download":
        column = downloads.hub_dataset(HUB_NAME, HUB_CONFIG, split="train")[HUB_COLUMN]
        return [sentence for sentence in column[:] if sentence]
    path = require_file(data_folder(spec.origin, spec.data_dir), TATOEBA_FILE)
    return [line for line in read_lines(path) if line.strip()]
