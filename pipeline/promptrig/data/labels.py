"""Whether a task's targets are labels, and the test labels that training never shows."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from promptrig.data.splitting import comparable

MAX_LABELS, MAX_WORDS_IN_A_LABEL, MIN_ROWS_PER_LABEL = 100, 6, 4
MAX_LABELS_SHOWN = 5


def label_count(targets: Sequence[str]) -> int:
    """0 unless the targets are a few short texts that repeat."""
    counts = Counter(target.strip() for target in targets)
    few = 2 <= len(counts) <= min(MAX_LABELS, len(targets) / MIN_ROWS_PER_LABEL)
    short = few and all(len(label.split()) <= MAX_WORDS_IN_A_LABEL for label in counts)
    return len(counts) if short else 0


def known_labels(targets: Sequence[str], by_exact_match: bool) -> list[str]:
    """The labels among training targets. Exact match also scores free text, which has none."""
    labels = sorted({target.strip() for target in targets})
    repeat = by_exact_match and len(labels) <= max(2, len(targets) / 2)
    return labels if repeat or label_count(targets) else []


def most_common_label(targets: Iterable[str]) -> str:
    counts = Counter(target.strip() for target in targets)
    return max(sorted(counts), key=counts.__getitem__, default="")


def unseen_label_warnings(
    known: Collection[str], references: Sequence[Sequence[str]], split: str
) -> list[str]:
    """`references` are each row's right answers."""
    labels = set(map(comparable, known))
    unseen = Counter(
        texts[0].strip() for texts in references if labels.isdisjoint(map(comparable, texts))
    )
    if not labels or not unseen:
        return []
    return [
        f"Warning: {unseen.total():,} of {len(references):,} {split} rows have a label that never "
        f"occurs in training: {_shown([label for label, _ in unseen.most_common()])}. Training "
        f"has {_shown(sorted(labels))}."
    ]


def _shown(labels: Sequence[str]) -> str:
    more = len(labels) - MAX_LABELS_SHOWN
    first = ", ".join(f"{label!r:.60}" for label in labels[:MAX_LABELS_SHOWN])
    return f"{first} and {more:,} more" if more > 0 else first
