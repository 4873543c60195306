"""Which rows repeat an input: they stay in one split, count once, and test no run that saw them."""

import hashlib
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import regex

# In a number or in code, some of Unicode's punctuation has a meaning: 1.5, -5, a/b, C#.
IGNORED = regex.compile(r"(?![*/#%&@\\])\p{Punctuation}(?!\s*\d)|[\p{Format}\s]+")
HASH_BYTES = 8
# A longer text is known by its start, which is all that a model reads of it.
MAX_CHARACTERS = 100_000


def input_key(source: str) -> str:
    """Without case, spacing and punctuation. A text of nothing else, such as :), keeps them."""
    folded = unicodedata.normalize("NFKC", source[:MAX_CHARACTERS]).casefold()
    return IGNORED.sub("", folded) or folded.strip()


def input_hash(source: str, group: str = "") -> bytes:
    """What a run keeps of an input that it has seen, and of that input within its group."""
    return hashlib.sha256(f"{group}\n{input_key(source)}".encode()).digest()[:HASH_BYTES]


def sample_groups(rows: Sequence[Mapping[str, Any]]) -> list[Hashable]:
    """Each row's independent sample: its group, or that of the first row with its input.

    Groups that share an input stay apart, or one stock question would join most conversations.
    """
    first: dict[str, Hashable] = {}
    return [
        first.setdefault(input_key(row["source"]), row.get("group", ("row", at)))
        for at, row in enumerate(rows)
    ]


def seen_hashes(rows: Iterable[Mapping[str, Any]]) -> set[bytes]:
    return {
        input_hash(row["source"], group)
        for row in rows
        for group in {"", str(row.get("group", ""))}
    }
