"""The one form that all text takes: Treebank tokens, joined by single spaces."""

import re
from functools import cache, lru_cache
from typing import Any

QUOTES = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u200b": " ", "\ufeff": " "}
)
TREEBANK_QUOTES = {"``": '"', "''": '"'}
SPACED_APOSTROPHE = re.compile(r"(?<=\w) ' (?=(?:s|t|d|m|re|ve|ll)\b)", re.IGNORECASE)
SPACED_NEGATION = re.compile(r"(?<=\wn) (?='t\b)", re.IGNORECASE)
ABBREVIATION = re.compile(
    r"(?:[^\W\d_]\.)+[^\W\d_]|(?i:mr|mrs|ms|dr|prof|st|jr|sr|inc|corp|ltd|co|etc|vs)"
)
# Splitting can expose another clitic, as in "he'd've".
MAX_PASSES = 8


def normalise(text: str) -> str:
    """Tokenize `text`. A word is split the same way anywhere, and a second call changes nothing."""
    text = " ".join(text.translate(QUOTES).split())
    for _ in range(MAX_PASSES):
        joined = SPACED_NEGATION.sub("", SPACED_APOSTROPHE.sub("'", text)) if "'" in text else text
        before, text = text, " ".join(map(_split, joined.split()))
        if text == before:
            break
    return text


@lru_cache(maxsize=2**17)
def _split(chunk: str) -> str:
    words: list[str] = []
    for token in _tokenizer().tokenize(chunk):
        if token == "." and words and ABBREVIATION.fullmatch(words[-1]):
            words[-1] += token
        else:
            words.append(TREEBANK_QUOTES.get(token, token))
    return " ".join(words)


@cache
def _tokenizer() -> Any:
    from nltk.tokenize import NLTKWordTokenizer  # NLTK takes a second to import.

    return NLTKWordTokenizer()
