"""Several labels for one row, as the one text that a model writes."""

import unicodedata
from collections.abc import Iterable

from promptrig.data.template import SEPARATOR

NO_LABELS = "(none)"


class LabelSet(str):
    """A target that lists labels. Their order does not count in a score."""


def join_labels(labels: Iterable[str]) -> str:
    return SEPARATOR.join(dict.fromkeys(label.strip() for label in labels)) or NO_LABELS


def split_labels(text: str) -> list[str]:
    labels = map(str.strip, unicodedata.normalize("NFC", text).split(SEPARATOR.strip()))
    return [label for label in dict.fromkeys(labels) if label not in ("", NO_LABELS)]
