"""The parse stage: from bracketed trees, or from text through benepar, to distinct phrases."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock
from nltk import Tree

from promptrig.analogy.sources import (
    CORPUS_CHECKSUM,
    CORPUS_FOLDER,
    CORPUS_URL,
    PARSER_CHECKSUM,
    PARSER_URL,
    PUBLISHED_PARSER,
    corpus_files,
)
from promptrig.analogy.store import PHRASES, write_manifest
from promptrig.analogy.text import normalise
from promptrig.console import progress, say
from promptrig.data.origins import data_folder, fetch
from promptrig.data.text import read_lines
from promptrig.environment import in_project
from promptrig.errors import UserError
from promptrig.files import file_hash, staged_folder, write_json
from promptrig.specs import PhraseSpec


def parse_corpus(spec: PhraseSpec, out: Path) -> None:
    """Write the corpus's phrases and a manifest to `out`."""
    description, files, trees = _corpus_trees(spec)
    found = extract_phrases(trees, spec.shortest, spec.longest)
    if not found.phrases:
        raise UserError(
            f"There is no phrase of {spec.shortest} to {spec.longest} words in {description}: "
            f"{found.sentences:,} sentences, {found.unparsed:,} of them without a usable tree."
        )
    counts = {"sentences": found.sentences, "unparsed": found.unparsed}
    with staged_folder(out) as draft:
        write_json(draft / PHRASES, sorted(found.phrases))
        write_manifest(
            draft,
            description=description,
            notes=found.notes(),
            inputs={path.name: file_hash(path) for path in files},
            counts=counts | {"phrases": len(found.phrases)},
        )
    for line in (f"{len(found.phrases):,} phrases from {description}.", *found.notes()):
        say(line)


def _corpus_trees(spec: PhraseSpec) -> tuple[str, list[Path], Iterable[Tree | None]]:
    """The corpus's description for result tables, its files, and its trees."""
    if files := corpus_files(spec, "trees"):
        trees = chain.from_iterable(read_trees("\n".join(read_lines(path))) for path in files)
        name = "the bundled sample's trees" if spec.origin == "sample" else None
        return name or f"the trees in {_names(files)}", files, trees
    if spec.origin == "download":
        corpus, files = "newstest2011", [fetch(CORPUS_URL, CORPUS_CHECKSUM)]
    elif files := corpus_files(spec, "en"):
        corpus = _names(files)
    else:
        folder = data_folder(spec.origin, spec.data_dir) / CORPUS_FOLDER
        raise UserError(
            f"{folder} has neither trees (*.trees) nor text (*.en). "
            "Add one of them, or set `data_dir: null` to download."
        )
    sentences = [line for path in files for line in read_lines(path) if line.strip()]
    description = f"{corpus}, parsed by benepar with {Path(spec.parser).name}"
    return description, files, parse(load_parser(spec.parser), sentences)


def _names(files: list[Path]) -> str:
    return f"{files[0].name} and {len(files) - 1} more" if files[1:] else files[0].name


# Bracketed trees, from any parser or treebank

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
# Some parsers leave a bracket as it is, both as a word and as its tag: `(( ()` or `(-RRB- ))`.
RAW_BRACKET = re.compile(r"\(([^\s()]+|[()])[ \t]+([()])\)")
# One inside a word, as in `(NN f(x))`, cannot be told from the tree's own.
BRACKET_IN_WORD = re.compile(r"[^\s(]\s+[^\s()]+\(")


@dataclass
class ExtractedPhrases:
    phrases: set[str] = field(default_factory=set)
    sentences: int = 0
    unparsed: int = 0

    def notes(self) -> list[str]:
        counts = f"{self.unparsed:,} of {self.sentences:,}"
        note = f"{counts} sentences have no usable tree, and gave no phrases."
        return [note] if self.unparsed else []


def extract_phrases(trees: Iterable[Tree | None], shortest: int, longest: int) -> ExtractedPhrases:
    """The distinct constituents of these lengths, in words. None is a sentence without a tree."""
    found = ExtractedPhrases()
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
    sources = _outermost(RAW_BRACKET.sub(_escaped, text))
    # What looks like a raw bracket may be an empty node, as in `(VP (VB go) (NP ))`.
    if sources is None:
        sources = _outermost(text)
    for source in [text] if sources is None else sources:
        if sources is not None and (tree := _tree(source)) is not None:
            yield tree
        # A broken tree runs into the next, so an unindented line starts that one.
        elif len(blocks := list(filter(str.strip, LINE_AT_MARGIN.split(source)))) > 1:
            yield from chain.from_iterable(map(read_trees, blocks))
        else:
            yield None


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


def _escaped(raw: re.Match[str]) -> str:
    codes = {"(": "-LRB-", ")": "-RRB-"}
    return f"({codes.get(raw[1], raw[1])} {codes[raw[2]]})"


def _tree(source: str) -> Tree | None:
    """None also if brackets of the text were read as the tree's, which would drop words."""
    try:
        tree = Tree.fromstring(source)
        is_sound = not BRACKET_IN_WORD.search(source) and not any(tree.subtrees(_lost_a_word))
    except (ValueError, RecursionError):
        return None
    return tree if is_sound else None


def _lost_a_word(node: Tree) -> bool:
    """Whether an empty node stands where a word should, as `(NN (x))` or `(-LRB- ())` give."""
    empty = [child for child in node if isinstance(child, Tree) and not child]
    among_words = len(empty) == len(node) or any(isinstance(child, str) for child in node)
    return bool(empty) and (among_words or not all(child.label() for child in empty))


def _words(node: Tree | str, spans: list[list[str]]) -> list[str]:
    """The words under `node`. Those of each constituent are added to `spans`."""
    if isinstance(node, str):
        return [BRACKET_CODE.sub(lambda code: BRACKET_CODES[code[0]], node)]
    if node.label() in NOT_TEXT:
        return []
    words = [word for child in node for word in _words(child, spans)]
    spans.append(words)
    return words


# benepar, which is imported only when there is text to parse, and uses a GPU if there is one

WEIGHTS = "benepar_model.bin"
# A batch holds a vector for every span, so it is measured in sentences x words x words.
MAX_BATCH_SPANS = 50_000
MAX_BATCH_SENTENCES = 64


def load_parser(name: str) -> Any:
    """The published model, which is downloaded once, or the one in the folder `name`."""
    try:
        import benepar
    except ImportError as error:
        raise UserError(
            f"Parsing text needs benepar ({error}). Install `promptrig[parser]`, or supply trees."
        ) from error
    folder = _published_model() if name == PUBLISHED_PARSER else in_project(name)
    if not (folder / WEIGHTS).is_file():
        raise UserError(
            f"{folder} is not a benepar model: it has no {WEIGHTS}. "
            f"Name the folder of one, or {PUBLISHED_PARSER}."
        )
    restore_end_token()
    try:
        parser = benepar.Parser(str(folder), batch_size=MAX_BATCH_SENTENCES)
    # A damaged model fails in torch, transformers, tokenizers or benepar, each in its own way.
    except Exception as error:
        raise UserError(f"Cannot load the benepar model in {folder}: {_reason(error)}") from error
    retokenizer = parser._parser.retokenizer
    if getattr(retokenizer, "is_t5", False):
        # With other positions the model would run, and give other trees.
        assert (retokenizer.start_token_idx, retokenizer.stop_token_idx) == (0, -1)
    return parser


def restore_end_token() -> None:
    """Give T5's tokenizer the method that benepar 0.2.0 calls and transformers 5 dropped."""
    from transformers import T5Tokenizer

    if not hasattr(T5Tokenizer, "build_inputs_with_special_tokens"):
        T5Tokenizer.build_inputs_with_special_tokens = lambda self, ids: [*ids, self.eos_token_id]


def parse(parser: Any, sentences: Sequence[str]) -> Iterator[Tree | None]:
    """A tree for each sentence, the longest first, or None where the parser fails on it."""
    ordered = sorted((normalise(sentence).split() for sentence in sentences), key=len, reverse=True)
    with progress("parsing", len(ordered)) as advance:
        first = 0
        while first < len(ordered):
            fitting = MAX_BATCH_SPANS // max(1, len(ordered[first])) ** 2
            batch = ordered[first : first + min(max(1, fitting), MAX_BATCH_SENTENCES)]
            yield from _parse_batch(parser, batch)
            first += len(batch)
            advance(len(batch))


def _parse_batch(parser: Any, batch: list[list[str]]) -> list[Tree | None]:
    try:
        with warnings.catch_warnings():
            # torch-struct, which decodes the charts, predates these.
            warnings.filterwarnings("ignore", message=".*arg_constraints")
            return list(parser.parse_sents(batch))
    # One sentence fails its whole batch, with whatever error benepar's code runs into.
    except Exception as error:
        if len(batch) == 1:
            say(f"Cannot parse {' '.join(batch[0])[:60]!r}: {_reason(error)}")
            return [None]
    half = len(batch) // 2
    return _parse_batch(parser, batch[:half]) + _parse_batch(parser, batch[half:])


def _published_model() -> Path:
    archive = fetch(PARSER_URL, PARSER_CHECKSUM)
    folder = archive.with_suffix("")
    with FileLock(archive.with_suffix(".lock")):
        if not folder.is_dir():
            with staged_folder(folder) as draft, zipfile.ZipFile(archive) as contents:
                contents.extractall(draft)
    return next((path.parent for path in folder.rglob(WEIGHTS)), folder)


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
