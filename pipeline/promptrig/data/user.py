"""A user's own task, from files or a hub data set to the prepared format."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from promptrig.console import say
from promptrig.data.arrow_tables import hub_rows
from promptrig.data.fields import Joined, parts
from promptrig.data.label_sets import join_labels
from promptrig.data.labels import (
    are_label_sets,
    known_labels,
    labels_in,
    most_common_label,
    unseen_label_warnings,
)
from promptrig.data.origins import hub_commit, hub_dataset
from promptrig.data.prepared import ReadLog, Row, answers_of, write_sampled
from promptrig.data.readers import read_columns, with_optional
from promptrig.data.references import answers, list_notes, merge_references
from promptrig.data.repeats import input_hash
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
from promptrig.data.tables import Fields, fold_name, has_columns
from promptrig.data.template import SEPARATOR, InputColumns
from promptrig.data.text import check_encoding
from promptrig.environment import in_project
from promptrig.errors import UserError, suggestion
from promptrig.files import file_hash, staged_folder, write_json
from promptrig.specs import OwnDataSpec

EMPTY, SEEN = "empty source or target", "seen by an earlier run"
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

# From some inputs' hashes to those that a run has seen.
Seen = Callable[[set[bytes]], set[bytes]]


def prepare(spec: OwnDataSpec, out: Path, seen: Seen | None = None) -> None:
    """Write the task's splits to `out`, and each domain's to `out/domains/<slug>`.

    `seen` is that of the run to start from.
    """
    check_source(spec)
    log = ReadLog(_description(spec))
    log.columns = spec.model_dump(mode="json", include=REMEMBERED)
    log.columns |= {"header": False} if spec.header is False else {}
    given, names = _read_examples(spec, _inputs(spec), log)
    check_domain_count(given, spec, log)
    splits = complete_splits(given, names, spec, log)
    if seen:
        splits["test"] = _unseen(splits, seen, "the run that this one starts from", log)
    splits |= {split: merge_references(splits[split], split, spec, log) for split in HELD_OUT}
    log.notes += _label_warnings(_sampled(splits, spec), spec)
    examples = [example for rows in splits.values() for example in rows]
    _note_spellings("domains", (example.domain for example in examples), log)
    if spec.labels:
        _note_spellings("labels", _labels(examples), log)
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


def read_rows(spec: OwnDataSpec) -> list[Row]:
    """Those of `spec.file`, in order and unsplit, without ids, groups and baselines."""
    inputs, path = _inputs(spec), in_project(str(spec.file))
    columns = [*inputs.columns, spec.target]
    rows = read_columns(path, columns, spec.encoding, header=spec.header is not False)
    spec = _with_label_sets(spec, [rows])
    kept = [each for row in rows if (each := _texts(row, inputs, spec))]
    if not kept:
        raise _no_pairs_error(str(path), len(rows))
    if empty := len(rows) - len(kept):
        say(f"{path}: left out {rows_text(empty)} with an {EMPTY}.")
    return [{"source": source, **_targets(texts), **details} for source, texts, details in kept]


def read_answers(spec: OwnDataSpec) -> list[list[str]]:
    """The right answers of each row that training draws on."""
    check_source(spec)
    splits = _read_examples(spec, _inputs(spec), ReadLog(_description(spec)))[0]
    return [answers_of(_row(example, None)) for example in splits["train"]]


def cells_by_id(spec: OwnDataSpec) -> dict[str, Fields]:
    """Each prepared row's own columns, by its id."""
    splits = _read_examples(spec, _inputs(spec), ReadLog(""), {"group", "id"})[0]
    return {example.id: example.cells for rows in splits.values() for example in rows}


def read_test_rows(
    spec: OwnDataSpec, inputs: InputColumns, optional: Collection[str], seen: Seen
) -> list[Row]:
    """The rows of `spec.file` that a run has not `seen`, in order, with a copy as their baseline.

    `optional` holds `group` or `id` if the file may lack that column.
    """
    check_source(spec)
    log = ReadLog(_description(spec))
    (examples,) = _read_examples(spec, inputs, log, optional)[0].values()
    examples = merge_references(
        _unseen({"test": examples}, seen, "the run", log), "test", spec, log
    )
    for note in log.notes:
        say(f"{log.description}: {note}")
    return [_row(example, None) for example in examples]


def _unseen(splits: UserSplits, seen: Seen, run: str, log: ReadLog) -> list[UserExample]:
    """The test rows whose input, and whose group, are new to a run."""
    rows, examples = [row for split in splits.values() for row in split], splits["test"]
    known = seen({input_hash(row.source, group) for row in rows for group in {"", row.group}})
    # By a row within it, since another file may number its groups alike.
    groups = {row.group for row in rows if row.group and input_hash(row.source, row.group) in known}
    kept = [
        row for row in examples if input_hash(row.source) not in known and row.group not in groups
    ]
    where = "in training, validation or its context"
    if not kept:
        raise UserError(
            f"No test row of {log.description} is left, since {run} has seen all their inputs "
            f"{where}. A test score needs new rows."
        )
    if count := len(examples) - len(kept):
        log.dropped[SEEN] += count
        log.notes.append(
            f"Not tested: {rows_text(count)} whose input or group {run} has seen {where}."
        )
    return kept


def _inputs(spec: OwnDataSpec) -> InputColumns:
    return InputColumns(spec.source, spec.template_fields)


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
    if has_columns(_inputs(spec).columns, [spec.target]):
        raise UserError(
            f"`{spec.target}` is both the target and part of the input, so the model would be "
            "shown its answer. Name another column for one of them."
        )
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
    spec: OwnDataSpec, inputs: InputColumns, log: ReadLog, optional_keys: Collection[str] = ()
) -> tuple[UserSplits, dict[str, str]]:
    """The examples of each split that the user gave, and the name of its file or hub split."""
    needed = [getattr(spec, key) for key in ("domain", "group", "id") if key not in optional_keys]
    named = (*inputs.columns, spec.target, *needed)
    columns = [column for column in named if column is not None]
    optional = [each for each in (spec.id or ID_COLUMN, spec.group) if each and each not in columns]
    tables = {} if spec.hub is None else _read_hub(spec, columns, optional, log)
    names = {split: f"{log.description} {split}" for split in tables} | given_files(spec)
    for split, file in given_files(spec).items():
        path, header = in_project(file), spec.header is not False
        tables[split] = read_columns(path, columns, spec.encoding, optional, header)
        log.inputs[file] = f"sha256:{file_hash(path)}"
    if (spec := _with_label_sets(spec, tables.values())).several_labels:
        log.columns = (log.columns or {}) | {"several_labels": True}
        log.notes.append(
            f"`{spec.target}` lists each row's labels, and a model must give them all. With "
            "`several_references: true` (--several-references), any one of them is right."
        )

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


def _with_label_sets(spec: OwnDataSpec, tables: Iterable[list[Fields]]) -> OwnDataSpec:
    if spec.several_labels is not None or not spec.labels or spec.several_references is not None:
        return spec
    cells = [row[spec.target] for rows in tables for row in rows]
    # An empty list counts, unlike a missing value or a chat without its reply.
    lists = [parts(cell) for cell in cells if cell.strip() or _is_list(cell)]
    return spec.model_copy(update={"several_labels": are_label_sets(lists)})


def _is_list(cell: str) -> bool:
    return isinstance(cell, Joined) and not cell.messages


def _example(
    row: Fields, inputs: InputColumns, spec: OwnDataSpec, copies: Counter[str]
) -> UserExample | None:
    if not (texts := _texts(row, inputs, spec)):
        return None
    source, references, details = texts
    group, domain = (comparable(row.get(c, "")) if c else "" for c in (spec.group, spec.domain))
    content = json.dumps([source, row[spec.target], group, domain])
    name = hashlib.sha256(content.encode()).hexdigest()[:12]
    copies[name] += 1
    if copies[name] > 1:
        name += f"-{copies[name]}"
    if user_id := row.get(spec.id or ID_COLUMN):
        details["user_id"] = user_id
    # The baseline copies this. Of a conversation, that is its last turn.
    first = parts(row[inputs.columns[0]])[-1] if "messages" in details else row[inputs.columns[0]]
    return UserExample(name, source, references, first, group, domain, details, row)


def _texts(
    row: Fields, inputs: InputColumns, spec: OwnDataSpec
) -> tuple[str, tuple[str, ...], Row] | None:
    """Its source, its right answers and its further keys, unless a source or target is empty."""
    source, cell, details = inputs.joined(row), row[spec.target], Row()
    references = answers(cell, spec.several_references) if cell.strip() else ()
    # An empty list says that no label applies, and a missing value says nothing.
    if spec.several_labels and (references or _is_list(cell)):
        references, details["several_labels"] = (_label_set(parts(cell)),), True
    if not source or not references:
        return None
    if not isinstance(given := inputs.of_row(row), str):
        details["messages" if isinstance(given, list) else "fields"] = given
    replies = cell.messages if isinstance(cell, Joined) else []
    plain = {"role": "assistant", "content": cell}
    if len(replies) == 1 and replies[0]["role"] == "assistant" and replies[0] != plain:
        details["reply"] = replies[0]
    return source, references, details


def _label_set(labels: Sequence[str]) -> str:
    if split := next((label for label in labels if SEPARATOR.strip() in label), None):
        raise UserError(f"The label {split!r:.60} holds a |, which separates labels. Rename it.")
    return join_labels(labels)


def _no_pairs_error(name: str, rows: int) -> UserError:
    if not rows:
        return UserError(f"{name} has no rows of data.")
    return UserError(f"{name} has {rows_text(rows)}, and none has both a source and a target.")


def _label_warnings(splits: UserSplits, spec: OwnDataSpec) -> Iterator[str]:
    known = known_labels(_labels(splits["train"]), spec.labels)
    if known and not spec.labels:
        yield (
            f"`{spec.target}` looks like {len(known)} labels. Consider the metric accuracy or f1, "
            "and `score_labels: true`, with which every answer is a label."
        )
    for split in HELD_OUT:
        references = [answers_of(_row(example, None)) for example in splits[split] if known]
        yield from unseen_label_warnings(known, references, split)


def _labels(examples: Iterable[UserExample]) -> list[str]:
    return labels_in(_row(example, None) for example in examples)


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
    label = most_common_label(_labels(kept["train"])) if spec.labels else None
    rows = {split: (_row(example, label) for example in kept[split]) for split in kept}
    write_sampled(folder, rows, log, sum(len(splits[split]) - len(kept[split]) for split in splits))


def _row(example: UserExample, label: str | None) -> Row:
    baseline = example.first_column if label is None else label
    row = {"id": example.id, "source": example.source, **_targets(example.references)}
    group = {"group": example.group} if example.group else {}
    return {**row, "baseline": baseline, **group, **example.details}


def _targets(references: Sequence[str]) -> Row:
    return {"target": references[0]} | ({"references": list(references)} if references[1:] else {})
