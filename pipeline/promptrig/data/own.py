"""A task of the user's own, from files or a hub data set to the prepared format."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from promptrig.config.data_specs import OwnDataSpec
from promptrig.console import say
from promptrig.data import own_domains
from promptrig.data.own_rows import (
    EMPTY,
    Account,
    Example,
    Splits,
    no_pairs,
    pair,
    read_examples,
    rows_text,
)
from promptrig.data.own_sources import check_columns
from promptrig.data.own_splits import complete_splits
from promptrig.data.prepared import Row, write_prepared
from promptrig.data.tabular import read_columns
from promptrig.data.tabular.header import plain
from promptrig.files import staged_folder, write_json

MOST_SPELLINGS_SHOWN = 5


def read_pairs(path: Path, source: Sequence[str], target: str) -> Iterator[dict[str, str]]:
    """Each row's `source` and `target` as training reads them. A fault comes before any row."""
    rows = read_columns(path, [*source, target])
    pairs = [texts for row in rows if (texts := pair(row, source, target))]
    if not pairs:
        raise no_pairs(str(path), len(rows))
    if empty := len(rows) - len(pairs):
        say(f"{path}: left out {rows_text(empty)} with an {EMPTY}.")
    return ({"source": source_text, "target": target_text} for source_text, target_text in pairs)


def prepare(spec: OwnDataSpec, out: Path) -> None:
    check_columns(spec)
    given, account = read_examples(spec)
    own_domains.check_count(given, spec, account)
    splits = complete_splits(given, spec, account)
    examples = [example for rows in splits.values() for example in rows]
    _note_spellings("domains", (example.domain for example in examples), account)
    if spec.labels:
        _note_spellings("labels", (example.target for example in examples), account)
    if spec.group and (alone := sum(not example.group for example in examples)):
        account.notes.append(f"In no group, for an empty `{spec.group}`: {rows_text(alone)}.")
    domains = own_domains.usable_domains(splits, spec, account) if spec.domain else {}
    slugs = own_domains.slugs(domains)
    with staged_folder(out) as draft:
        _write(draft, splits, spec, account)
        for name, own in domains.items():
            others = Counter({"another domain": len(examples) - sum(map(len, own.values()))})
            title = f"{account.description} {name}"
            part = replace(account, description=title, dropped=account.dropped + others)
            _write(draft / "domains" / slugs[name], own, spec, part)
        if spec.domain:
            write_json(draft / "domains.json", {slug: name for name, slug in slugs.items()})
    for note in account.notes:
        say(f"{account.description}: {note}")


def _note_spellings(kind: str, values: Iterable[str], account: Account) -> None:
    spellings = defaultdict(list)
    for value in sorted(set(values)):
        spellings[plain(value)].append(f"{value!r:.60}")
    if alike := [" and ".join(forms) for forms in spellings.values() if len(forms) > 1]:
        shown = "; ".join(alike[:MOST_SPELLINGS_SHOWN])
        account.notes.append(
            f"These {kind} differ only in case or spaces, and stay apart: {shown}."
        )


def _write(folder: Path, splits: Splits, spec: OwnDataSpec, account: Account) -> None:
    most = {"train": spec.train_rows, "validation": spec.validation_rows, "test": spec.test_rows}
    kept = {split: rows[: most[split]] for split, rows in splits.items()}
    label = _commonest(kept["train"]) if spec.labels else None
    not_sampled = sum(len(splits[split]) - len(kept[split]) for split in splits)
    write_prepared(
        folder,
        {split: (_row(example, label) for example in rows) for split, rows in kept.items()},
        description=account.description,
        read=account.read,
        dropped={**account.dropped, "not sampled": not_sampled},
        inputs=account.inputs,
        notes=account.notes,
    )


def _commonest(examples: list[Example]) -> str:
    counts = Counter(example.target.strip() for example in examples)
    return max(sorted(counts), key=counts.__getitem__, default="")


def _row(example: Example, label: str | None) -> Row:
    baseline = example.first_column if label is None else label
    row = {"id": example.id, "source": example.source, "target": example.target}
    return row | {"baseline": baseline} | ({"group": example.group} if example.group else {})
