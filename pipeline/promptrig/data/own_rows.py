"""A user's rows as examples, with an account of all that was read."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from promptrig.config.data_specs import OwnDataSpec
from promptrig.data.own_sources import given_files
from promptrig.data.tabular import read_columns
from promptrig.data.tabular.header import Fields
from promptrig.environment import in_project
from promptrig.errors import UserError
from promptrig.files import file_hash

SEPARATOR = " | "
EMPTY = "empty source or target"


@dataclass(frozen=True, slots=True)
class Example:
    # A hash of the content, so that neither a row's place nor its neighbours change it.
    id: str
    source: str
    target: str
    first_column: str
    group: str
    domain: str


Splits = dict[str, list[Example]]


@dataclass
class Account:
    """What the manifest says. `names` gives the file or hub split behind each given split."""

    description: str
    names: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def join_source(texts: Sequence[str]) -> str:
    """One column as it is; several joined in order, without the empty ones at the end."""
    last = max((at for at, text in enumerate(texts) if text.strip()), default=-1)
    return SEPARATOR.join(texts[: last + 1])


def pair(row: Fields, source: Sequence[str], target: str) -> tuple[str, str] | None:
    """The row's source and target, unless one of them is empty."""
    text = join_source([row[column] for column in source])
    return (text, row[target]) if text and row[target].strip() else None


def identity(text: str) -> str:
    """Texts that look the same are one group, domain or duplicate."""
    return unicodedata.normalize("NFC", text.strip())


def rows_text(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def read_examples(spec: OwnDataSpec) -> tuple[Splits, Account]:
    """The examples of each split that the user gave."""
    tables, account = _tables(spec)
    copies: Counter[str] = Counter()
    splits: Splits = {}
    for split, rows in tables.items():
        splits[split] = [example for row in rows if (example := _example(row, spec, copies))]
        account.read += len(rows)
        account.dropped[EMPTY] += len(rows) - len(splits[split])
        if not splits[split] and spec.hub and split != "train" and split not in given_files(spec):
            # Benchmarks keep their test labels secret.
            account.notes.append(f"{account.names[split]} has no targets, so that split is drawn.")
            del splits[split]
        elif not splits[split]:
            raise no_pairs(account.names[split], len(rows))
    if empty := account.dropped[EMPTY]:
        account.notes.append(f"Left out for an {EMPTY}: {rows_text(empty)}.")
    return splits, account


def no_pairs(name: str, rows: int) -> UserError:
    if not rows:
        return UserError(f"{name} has no rows of data.")
    return UserError(f"{name} has {rows_text(rows)}, and none has both a source and a target.")


def _tables(spec: OwnDataSpec) -> tuple[dict[str, list[Fields]], Account]:
    named = (*spec.source, spec.target, spec.domain, spec.group)
    columns = [column for column in named if column is not None]
    tables: dict[str, list[Fields]] = {}
    if spec.hub is None:
        account = Account(in_project(str(spec.file)).name)
    else:
        from promptrig.data.own_hub import read_hub  # Arrow is slow to import.

        name = f"{spec.hub}/{spec.hub_config}" if spec.hub_config else spec.hub
        account = Account(name)
        tables = read_hub(spec, name, columns, account.inputs, account.notes)
        account.names = {split: f"{name} {split}" for split in tables}
    for split, file in given_files(spec).items():
        tables[split] = read_columns(in_project(file), columns)
        account.names[split] = file
        account.inputs[file] = f"sha256:{file_hash(in_project(file))}"
    return tables, account


def _example(row: Fields, spec: OwnDataSpec, copies: Counter[str]) -> Example | None:
    if not (texts := pair(row, spec.source, spec.target)):
        return None
    group, domain = ("" if c is None else identity(row[c]) for c in (spec.group, spec.domain))
    name = hashlib.sha256(json.dumps([*texts, group, domain]).encode()).hexdigest()[:12]
    copies[name] += 1
    if copies[name] > 1:
        name += f"-{copies[name]}"
    return Example(name, *texts, row[spec.source[0]], group, domain)
