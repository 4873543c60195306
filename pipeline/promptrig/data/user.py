"""A user's own task, from files or a hub data set to the prepared format."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from promptrig.console import say
from promptrig.data.arrow_tables import hub_rows
from promptrig.data.labels import known_labels, most_common_label, unseen_label_warnings
from promptrig.data.origins import hub_commit, hub_dataset
from promptrig.data.prepared import ReadLog, Row, write_sampled
from promptrig.data.readers import read_columns, with_optional
from promptrig.data.references import answers, list_notes, merge_references
from promptrig.data.splitting import (
    UserExample,
    UserSplits,
    check_domain_count,
    comparable,
    complete_splits,
    domain_slugs,
    rows_text,
    usable_domains,
)
from promptrig.data.tables import Fields, fold_name
from promptrig.data.template import InputColumns
from promptrig.data.text import check_encoding
from promptrig.environment import in_project
from promptrig.errors import UserError, suggestion
from promptrig.files import file_hash, staged_folder, write_json
from promptrig.specs import OwnDataSpec

EMPTY = "empty source or target"
HUB_SPLIT_NAMES = {
    "train": ("train",),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}
HELD_OUT = ("validation", "test")
ID_COLUMN = "id"
# What a run remembers of its task, in order to read a new file in the same way.
REMEMBERED = {"source", "template_fields", "target", "group", "id", "several_references"}
MAX_SPELLINGS_SHOWN = 5
MAX_FILES_SUGGESTED = 20


def prepare(spec: OwnDataSpec, out: Path) -> None:
    """Write the task's splits to `out`, and each domain's to `out/domains/<slug>`."""
    check_source(spec)
    log = ReadLog(_description(spec))
    log.columns = spec.model_dump(mode="json", include=REMEMBERED)
    given, names = _read_examples(spec, log)
    check_domain_count(given, spec, log)
    splits = complete_splits(given, names, spec, log)
    splits |= {split: merge_references(splits[split], split, spec, log) for split in HELD_OUT}
    log.notes += _label_warnings(_sampled(splits, spec), spec)
    examples = [example for rows in splits.values() for example in rows]
    _note_spellings("domains", (example.domain for example in examples), log)
    if spec.labels:
        _note_spellings("labels", (example.target for example in examples), log)
    if spec.group and (alone := sum(not example.group for example in examples)):
        log.notes.append(f"In no group, for an empty `{spec.group}`: {rows_text(alone)}.")
    domains = usable_domains(splits, spec, log) if spec.domain else {}
    slugs = domain_slugs(domains)
    with staged_folder(out) as draft:
        _write(draft, splits, spec, log)
        for name, domain_splits in domains.items():
            in_domain = sum(map(len, domain_splits.values()))
            others = Counter({"another domain": len(examples) - in_domain})
            title = f"{log.description} {name}"
            part = replace(log, description=title, dropped=log.dropped + others)
            _write(draft / "domains" / slugs[name], domain_splits, spec, part)
        if spec.domain:
            write_json(draft / "domains.json", {slug: name for name, slug in slugs.items()})
    for note in log.notes:
        say(f"{log.description}: {note}")


def read_pairs(
    path: Path,
    source: Sequence[str],
    target: str,
    encoding: str | None = None,
    template_fields: tuple[str, ...] | None = None,
    several_references: bool | None = None,
) -> Iterator[dict[str, Any]]:
    """Each row's `source`, `target` and any `references`. Errors come before any row."""
    inputs = InputColumns(tuple(source), template_fields)
    rows = read_columns(path, [*inputs.columns, target], encoding)
    kept = [row for row in rows if _pair(row, inputs, target)]
    if not kept:
        raise _no_pairs_error(str(path), len(rows))
    if empty := len(rows) - len(kept):
        say(f"{path}: left out {rows_text(empty)} with an {EMPTY}.")
    return (
        {"source": inputs.of_row(row), **_targets(answers(row[target], several_references))}
        for row in kept
    )


def read_test_rows(spec: OwnDataSpec, optional: Collection[str]) -> list[Row]:
    """All of `spec.file` as prepared test rows, in its order, with a copy as their baseline.

    `optional` holds `group` or `id` if the file may lack that column.
    """
    check_source(spec)
    log = ReadLog(_description(spec))
    (examples,) = _read_examples(spec, log, optional)[0].values()
    examples = merge_references(examples, "test", spec, log)
    for note in log.notes:
        say(f"{log.description}: {note}")
    return [_row(example, None) for example in examples]


# Files


def given_files(spec: OwnDataSpec) -> dict[str, str]:
    """The file of each split that has one, as the user wrote it."""
    names = {"train": spec.file, "validation": spec.validation_file, "test": spec.test_file}
    return {split: name for split, name in names.items() if name is not None}


def local_files(spec: OwnDataSpec) -> list[Path]:
    """The existing local files that preparing `spec` reads."""
    return [path for path in map(in_project, given_files(spec).values()) if path.is_file()]


def check_source(spec: OwnDataSpec) -> None:
    """Refuse the mistakes that show without reading a file."""
    if (spec.file is None) == (spec.hub is None):
        raise UserError("A task of your own needs either `file` or `hub`, and not both.")
    if not spec.source:
        raise UserError("A task of your own needs at least one `source` column.")
    check_encoding(spec.encoding)
    for path in map(in_project, given_files(spec).values()):
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name a file in it.")
        if not path.is_file():
            raise UserError(f"{path} is missing.{_suggest_file(path)}")


def _suggest_file(path: Path) -> str:
    names = [other.name for other in path.parent.glob("[!.]*") if other.is_file()]
    return f" {suggestion(path.name, names)}" if 0 < len(names) <= MAX_FILES_SUGGESTED else ""


# Reading


def _read_examples(
    spec: OwnDataSpec, log: ReadLog, optional_keys: Collection[str] = ()
) -> tuple[UserSplits, dict[str, str]]:
    """The examples of each split that the user gave, and the name of its file or hub split."""
    inputs = InputColumns(spec.source, spec.template_fields)
    needed = [getattr(spec, key) for key in ("domain", "group", "id") if key not in optional_keys]
    named = (*inputs.columns, spec.target, *needed)
    columns = [column for column in named if column is not None]
    optional = [each for each in (spec.id or ID_COLUMN, spec.group) if each and each not in columns]
    tables = {} if spec.hub is None else _read_hub(spec, columns, optional, log)
    names = {split: f"{log.description} {split}" for split in tables} | given_files(spec)
    for split, file in given_files(spec).items():
        tables[split] = read_columns(in_project(file), columns, spec.encoding, optional)
        log.inputs[file] = f"sha256:{file_hash(in_project(file))}"

    copies: Counter[str] = Counter()
    splits: UserSplits = {}
    for split, rows in tables.items():
        examples = [example for row in rows if (example := _example(row, inputs, spec, copies))]
        log.read += len(rows)
        log.dropped[EMPTY] += len(rows) - len(examples)
        if examples:
            splits[split] = examples
        elif split != "train" and split not in given_files(spec):
            # Benchmarks on the hub keep their test labels secret.
            log.notes.append(f"{names[split]} has no targets, so that split is drawn.")
        else:
            raise _no_pairs_error(names[split], len(rows))
    if empty := log.dropped[EMPTY]:
        log.notes.append(f"Left out for an {EMPTY}: {rows_text(empty)}.")
    log.notes += list_notes([example for rows in splits.values() for example in rows], spec.target)
    return splits, names


def _description(spec: OwnDataSpec) -> str:
    if spec.hub is None:
        return in_project(str(spec.file)).name
    return f"{spec.hub}/{spec.hub_config}" if spec.hub_config else spec.hub


def _read_hub(
    spec: OwnDataSpec, columns: Sequence[str], optional: Sequence[str], log: ReadLog
) -> dict[str, list[Fields]]:
    """The rows of each split that the hub data set has, under our names for the splits."""
    name = log.description
    hub = hub_dataset(str(spec.hub), spec.hub_config, spec.hub_revision)
    log.inputs[name] = hub_commit(hub) or spec.hub_revision or "no revision pinned"
    theirs = {
        ours: found
        for ours, names in HUB_SPLIT_NAMES.items()
        if (found := next((split for split in names if split in hub), None))
    }
    if len(hub) == 1:
        theirs = {"train": next(iter(hub))}
    if "train" not in theirs:
        raise UserError(
            f"{name} has no split named train, only {', '.join(hub)}. Save the one to train on "
            "as a file, and use `file`."
        )
    if unused := [split for split in hub if split not in theirs.values()]:
        log.notes.append(f"These splits of {name} are not used: {', '.join(unused)}.")
    return {
        ours: with_optional(
            partial(hub_rows, hub[split], name=f"{name} {split}"), columns, optional
        )
        for ours, split in theirs.items()
    }


def _example(
    row: Fields, inputs: InputColumns, spec: OwnDataSpec, copies: Counter[str]
) -> UserExample | None:
    if not (texts := _pair(row, inputs, spec.target)):
        return None
    group, domain = (comparable(row.get(c, "")) if c else "" for c in (spec.group, spec.domain))
    name = hashlib.sha256(json.dumps([*texts, group, domain]).encode()).hexdigest()[:12]
    copies[name] += 1
    if copies[name] > 1:
        name += f"-{copies[name]}"
    fields = None if isinstance(given := inputs.of_row(row), str) else given
    references = answers(row[spec.target], spec.several_references)
    first, user_id = row[spec.source[0]], row.get(spec.id or ID_COLUMN, "")
    return UserExample(name, texts[0], references, first, group, domain, fields, user_id)


def _pair(row: Fields, inputs: InputColumns, target: str) -> tuple[str, str] | None:
    """The row's source and target, unless one of them is empty."""
    text = inputs.joined(row)
    return (text, row[target]) if text and row[target].strip() else None


def _no_pairs_error(name: str, rows: int) -> UserError:
    if not rows:
        return UserError(f"{name} has no rows of data.")
    return UserError(f"{name} has {rows_text(rows)}, and none has both a source and a target.")


def _label_warnings(splits: UserSplits, spec: OwnDataSpec) -> Iterator[str]:
    known = known_labels([example.target for example in splits["train"]], spec.labels)
    for split in HELD_OUT:
        yield from unseen_label_warnings(known, [row.references for row in splits[split]], split)


def _note_spellings(kind: str, values: Iterable[str], log: ReadLog) -> None:
    spellings = defaultdict(list)
    for value in sorted(set(values)):
        spellings[fold_name(value)].append(f"{value!r:.60}")
    if alike := [" and ".join(forms) for forms in spellings.values() if len(forms) > 1]:
        shown = "; ".join(alike[:MAX_SPELLINGS_SHOWN])
        log.notes.append(f"These {kind} differ only in case or spaces, and stay apart: {shown}.")


# Writing


def _sampled(splits: UserSplits, spec: OwnDataSpec) -> UserSplits:
    sizes = {"train": spec.train_rows, "validation": spec.validation_rows, "test": spec.test_rows}
    return {split: rows[: sizes[split]] for split, rows in splits.items()}


def _write(folder: Path, splits: UserSplits, spec: OwnDataSpec, log: ReadLog) -> None:
    kept = _sampled(splits, spec)
    label = most_common_label(row.target for row in kept["train"]) if spec.labels else None
    rows = {split: (_row(example, label) for example in kept[split]) for split in kept}
    write_sampled(folder, rows, log, sum(len(splits[split]) - len(kept[split]) for split in splits))


def _row(example: UserExample, label: str | None) -> Row:
    baseline = example.first_column if label is None else label
    row = {"id": example.id, "source": example.source, **_targets(example.references)}
    optional = {"group": example.group, "fields": example.fields, "user_id": example.user_id}
    return row | {"baseline": baseline} | {key: value for key, value in optional.items() if value}


def _targets(references: Sequence[str]) -> Row:
    return {"target": references[0]} | ({"references": list(references)} if references[1:] else {})
