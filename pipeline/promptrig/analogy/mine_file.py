"""Analogies from one file of a user's: bracketed trees, or text."""

from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from promptrig.analogy.definition import Analogy
from promptrig.analogy.mining import mine_analogies
from promptrig.analogy.parser import load_parser, parse
from promptrig.analogy.store import Analogies
from promptrig.analogy.trees import harvest, looks_like_trees, read_trees
from promptrig.analogy.words import normalise
from promptrig.console import say
from promptrig.data.tabular import read_lines
from promptrig.errors import UserError


def mine_file(
    path: Path, parser: str | None = None, shortest: int = 2, longest: int = 6
) -> Analogies:
    """Among the constituents of trees. Among the lines of text, unless a `parser` is named."""
    if shortest > longest:
        raise UserError(f"The shortest phrase, {shortest} words, exceeds the longest, {longest}.")
    lines = [line for line in read_lines(path) if line.strip()]
    if not lines:
        raise UserError(f"{path} is empty.")
    text = "\n".join(lines)
    has_trees = looks_like_trees(text)
    if has_trees and parser:
        raise UserError(f"{path} holds trees already, so it needs no parser.")
    if has_trees or parser:
        trees = parse(load_parser(parser), lines) if parser else read_trees(text)
        found = harvest(trees, shortest, longest)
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
    """Without a header. Terms hold no tab, and nothing is quoted."""
    stream.writelines("\t".join(analogy) + "\n" for analogy in analogies)
