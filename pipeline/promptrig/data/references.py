"""Several right answers for one input: a list in one row, or rows that share their source."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from promptrig.data.fields import parts
from promptrig.data.prepared import ReadLog
from promptrig.data.splitting import UserExample, comparable, rows_text
from promptrig.specs import OwnDataSpec

MERGED = "another reference of a held-out row"


def answers(cell: str, several: bool | None) -> tuple[str, ...]:
    """A target's right answers. With `several` false, a list is one text."""
    return (str(cell),) if several is False else tuple(dict.fromkeys(parts(cell)))


def list_notes(examples: Sequence[UserExample], target: str) -> list[str]:
    if not (count := sum(len(example.references) > 1 for example in examples)):
        return []
    return [
        f"`{target}` lists several answers in {rows_text(count)}. Training uses the first, and an "
        "output is scored against all. With `several_references: false` "
        "(--no-several-references), such a list is one text."
    ]


def merge_references(
    examples: list[UserExample], split: str, spec: OwnDataSpec, log: ReadLog
) -> list[UserExample]:
    """Make one example of the rows that give different answers to the same input."""
    by_input = defaultdict(list)
    for example in examples:
        by_input[comparable(example.source), example.group, example.domain].append(example)
    shared = [rows for rows in by_input.values() if len({_answer_set(row) for row in rows}) > 1]
    if not shared:
        return examples
    count = sum(map(len, shared))
    note = (
        f"{count:,} {split} rows give different targets for {len(shared):,} "
        f"source{'s' if len(shared) > 1 else ''}, such as {shared[0][0].source!r:.60}."
    )
    # Two labels for one text are more often a disagreement than two right answers.
    if spec.several_references is False or (spec.labels and not spec.several_references):
        log.notes.append(
            f"{note} Each row is scored alone. With `several_references: true` "
            "(--several-references), a source is scored once, against all its targets."
        )
        return examples
    log.notes.append(
        f"{note} Such a source is scored once, against all its targets. With "
        "`several_references: false` (--no-several-references), each row is scored alone."
    )
    log.dropped[MERGED] += count - len(shared)
    merged = {rows[0].id: _merged(rows) for rows in shared}
    absorbed = {row.id for rows in shared for row in rows[1:]}
    return [merged.get(row.id, row) for row in examples if row.id not in absorbed]


def _answer_set(example: UserExample) -> frozenset[str]:
    return frozenset(map(comparable, example.references))


def _merged(rows: Sequence[UserExample]) -> UserExample:
    references = dict.fromkeys(text for row in rows for text in row.references)
    return replace(rows[0], references=tuple(references))
