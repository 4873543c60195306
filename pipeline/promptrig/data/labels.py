"""Whether a task's targets are labels, and the test labels that training never shows."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from promptrig.data.label_sets import LabelSet, split_labels
from promptrig.data.prepared import Row
from promptrig.data.splitting import comparable

# Scoring labels costs at least one position of the decoder for each label and input.
MAX_LABELS = 1000
MAX_WORDS_IN_A_LABEL, MIN_ROWS_PER_LABEL = 6, 4
MAX_LABELS_SHOWN = 5
STRAY_SHARE = 0.02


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


def are_label_sets(lists: Sequence[Sequence[str]]) -> bool:
    """Labels are short, and recur in changing company or are missing from a row.

    The wordings of one answer keep their company. Votes, and tags by word, repeat within a row.
    """
    sets = [frozenset(map(comparable, each)) for each in lists]
    company = Counter(label for each in set(sets) for label in each)
    repeating = sum(len(one) < len(each) for one, each in zip(sets, lists, strict=True))
    short = all(len(label.split()) <= MAX_WORDS_IN_A_LABEL for label in company)
    if not short or not 0 < len(company) <= MAX_LABELS or repeating > STRAY_SHARE * len(sets):
        return False
    mixed = sum(any(company[label] > 1 for label in each) for each in sets)
    recur = len(company) <= sum(map(len, sets)) / 2
    return mixed > len(sets) / 2 or (recur and (mixed > 0 or not all(sets)))


def labels_in(rows: Iterable[Row]) -> list[str]:
    """Their targets, with each label apart where a row has several."""
    return [
        label
        for row in rows
        for label in (split_labels(row["target"]) if "several_labels" in row else [row["target"]])
    ]


def most_common_label(targets: Iterable[str]) -> str:
    counts = Counter(target.strip() for target in targets)
    return max(sorted(counts), key=counts.__getitem__, default="")


def unseen_label_warnings(
    known: Collection[str], references: Sequence[Sequence[str]], split: str
) -> list[str]:
    """`references` are each row's right answers."""
    labels = set(map(comparable, known))
    unseen = Counter[str]()
    for texts in references:
        if isinstance(texts[0], LabelSet):
            unseen.update([label for label in split_labels(texts[0]) if label not in labels][:1])
        elif labels.isdisjoint(map(comparable, texts)):
            unseen[texts[0].strip()] += 1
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
