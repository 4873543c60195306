"""benepar, on the GPU where there is one. It is imported only when there is text to parse."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from nltk import Tree

from promptrig.analogy.sources import PUBLISHED_PARSER
from promptrig.analogy.words import normalise
from promptrig.console import progress, say
from promptrig.data import downloads
from promptrig.environment import in_project
from promptrig.errors import UserError
from promptrig.files import staged_folder

MODEL_URL = (
    "https://github.com/nikitakit/self-attentive-parser/releases/download/models/benepar_en3.zip"
)
MODEL_CHECKSUM = "sha256:de97297ec17b92f7a40ef2e23fd1b4b8baed02eb8bee3d09b25ac6166ae17996"
WEIGHTS = "benepar_model.bin"
# A batch holds a vector for every span, so it is measured in sentences x words x words.
SPANS_AT_ONCE = 50_000
MOST_SENTENCES_AT_ONCE = 64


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
        parser = benepar.Parser(str(folder), batch_size=MOST_SENTENCES_AT_ONCE)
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
            fitting = SPANS_AT_ONCE // max(1, len(ordered[first])) ** 2
            batch = ordered[first : first + min(max(1, fitting), MOST_SENTENCES_AT_ONCE)]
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
    archive = downloads.fetch(MODEL_URL, MODEL_CHECKSUM)
    folder = archive.with_suffix("")
    with FileLock(archive.with_suffix(".lock")):
        if not folder.is_dir():
            with staged_folder(folder) as draft, zipfile.ZipFile(archive) as contents:
                contents.extractall(draft)
    return next((path.parent for path in folder.rglob(WEIGHTS)), folder)


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
