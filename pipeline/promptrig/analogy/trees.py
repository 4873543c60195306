"""Bracketed trees, from any parser or treebank, and the phrases in them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nltk import Tree

from promptrig.analogy.words import normalise

BRACKET_CODES = {
    "-LRB-": "(",
    "-RRB-": ")",
    "-LSB-": "[",
    "-RSB-": "]",
    "-LCB-": "{",
    "-RCB-": "}",
    "\\/": "/",
    "\\*": "*",
}
BRACKET_CODE = re.compile("|".join(map(re.escape, BRACKET_CODES)))
# Traces, and a treebank's own marks, such as a speaker's turn.
NOT_TEXT = ("-NONE-", "CODE")
TREE_START = re.compile(r"^\s*\(\s*[^\s()]*\s*\(", re.MULTILINE)
LINE_AT_MARGIN = re.compile(r"^(?=\()", re.MULTILINE)


@dataclass
class Harvest:
    phrases: set[str] = field(default_factory=set)
    sentences: int = 0
    unparsed: int = 0

    def notes(self) -> list[str]:
        counts = f"{self.unparsed:,} of {self.sentences:,}"
        return [f"{counts} sentences have no usable tree, and gave no phrases."][: self.unparsed]


def harvest(trees: Iterable[Tree | None], shortest: int, longest: int) -> Harvest:
    """The distinct constituents of these lengths, in words. None is a sentence without a tree."""
    found = Harvest()
    for tree in trees:
        spans: list[list[str]] = []
        try:
            words = [] if tree is None else _words(tree, spans)
        except RecursionError:
            words, spans = [], []
        found.sentences += 1
        found.unparsed += not words
        phrases = {normalise(" ".join(span)) for span in spans if shortest <= len(span) <= longest}
        found.phrases.update(text for text in phrases if shortest <= len(text.split()) <= longest)
    return found


def read_trees(text: str) -> Iterator[Tree | None]:
    """Each tree, on one line or several, or None for a broken one."""
    # In a file with a broken tree, brackets cannot say where the next one starts: the margin does.
    blocks = [text] if _outermost(text) is not None else LINE_AT_MARGIN.split(text)
    for block in blocks:
        sources = _outermost(block)
        if sources is None:
            yield None
        else:
            yield from map(_tree, sources)


def looks_like_trees(text: str) -> bool:
    """Whether a tree opens a line, and most lines have brackets."""
    lines = [line for line in text.split("\n") if line.strip()]
    bracketed = sum("(" in line or ")" in line for line in lines)
    return bool(TREE_START.search(text)) and 2 * bracketed > len(lines)


def _outermost(text: str) -> list[str] | None:
    """The outermost pairs of brackets with their contents, or None if brackets do not match."""
    found, depth, start = [], 0, 0
    for bracket in re.finditer(r"[()]", text):
        if not depth:
            start = bracket.start()
        depth += 1 if bracket[0] == "(" else -1
        if depth < 0:
            return None
        if not depth:
            found.append(text[start : bracket.end()])
    return None if depth else found


def _tree(source: str) -> Tree | None:
    try:
        return Tree.fromstring(source)
    except ValueError:
        return None


def _words(node: Tree | str, spans: list[list[str]]) -> list[str]:
    """The words under `node`. Those of each constituent are added to `spans`."""
    if isinstance(node, str):
        return [BRACKET_CODE.sub(lambda code: BRACKET_CODES[code[0]], node)]
    if node.label() in NOT_TEXT:
        return []
    words = [word for child in node for word in _words(child, spans)]
    spans.append(words)
    return words
