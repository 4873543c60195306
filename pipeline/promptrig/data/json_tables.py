"""JSON and JSON Lines, as rows of texts."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from promptrig.data import tables
from promptrig.data.fields import (
    ABSENT,
    JsonObject,
    Number,
    as_cell,
    as_text,
    check_chat,
    field_names,
    find,
)
from promptrig.data.orientations import rows_of
from promptrig.data.tables import (
    HEADER_WITHIN_ROWS,
    Fields,
    MissingColumns,
    Table,
    check_rows,
    has_columns,
    missing_columns,
    positions,
)
from promptrig.errors import UserError

NOT_SPACE = re.compile(r"[^\s\ufeff]")
# Numbers stay text, so that they keep their spelling.
DECODER = json.JSONDecoder(
    object_pairs_hook=JsonObject,
    parse_int=Number,
    parse_float=Number,
    # Python writes NaN for a table's missing value.
    parse_constant=lambda word: None if word == "NaN" else Number(word),
)


def read_json(text: str, columns: Sequence[str], name: str, whole: bool, lines: bool) -> Table:
    """`lines` says that the file is named as JSON Lines."""
    _check_json_size(text, name)
    return read_objects(_json_items(text, columns, name, lines), columns, name, whole)


def _check_json_size(text: str, name: str) -> None:
    """Refuse too many rows early, since counting them is much faster than storing them."""
    if text.count("{") <= tables.MAX_ROWS:
        return
    if text.startswith("{"):
        check_rows(text.count("}\n{") + 1, name)
    elif text.startswith("["):
        with suppress(ValueError, RecursionError):  # The full read reports the error.
            check_rows(sum(map(bool, json.loads(text, object_pairs_hook=len))), name)


def _json_items(
    text: str, columns: Sequence[str], name: str, lines: bool
) -> Iterator[tuple[str, Any]]:
    for line, value, is_alone in _json_values(text, name):
        if is_alone:
            value = rows_of(value, columns, name, lines)
        if isinstance(value, list):
            start = name if is_alone else f"{name}, line {line}"
            yield from ((f"{start}, item {at}", item) for at, item in enumerate(value, 1))
        else:
            yield f"{name}, line {line}", value


def _json_values(text: str, name: str) -> Iterator[tuple[int, Any, bool]]:
    """Each top-level value with its line, and whether it is the only one."""
    line, counted = 1, 0
    start = first = NOT_SPACE.search(text)
    while start:
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, end = DECODER.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            within = f", in the value that starts on line {line}" if line != error.lineno else ""
            raise UserError(
                f"{name}, line {error.lineno}, column {error.colno} is truncated or not valid "
                f"JSON{within}: {error.msg.removesuffix(' at').removesuffix(' starting')}."
            ) from error
        except RecursionError as error:
            raise UserError(f"{name}, line {line} is nested too deeply to read.") from error
        following = NOT_SPACE.search(text, end)
        yield line, value, start is first and not following
        start = following


def read_objects(
    items: Iterable[tuple[str, Any]], columns: Sequence[str], name: str, whole: bool
) -> Table:
    """`items` are the rows, each with its place. Nested Arrow columns come here too."""
    fields: list[Fields] = []
    cells: list[Fields] = []
    typed: list[dict[str, Any]] = []
    offered: dict[str, None] = {}
    unseen = list(columns)
    for place, item in items:
        if not isinstance(item, JsonObject):
            kind = UserError if fields else MissingColumns
            raise kind(f"{place} must be a JSON object with the key `{columns[0]}`.")
        if not item and not whole:
            continue
        # Writers often leave out a key whose value is missing.
        values = {column: find(item, column, place) for column in columns}
        if unseen:
            check_chat(item, columns, place)
            unseen = [column for column in unseen if values[column] is ABSENT]
            if len(fields) < HEADER_WITHIN_ROWS:
                offered.update(dict.fromkeys(field_names(item)))
        fields.append({column: as_text(value, column, place) for column, value in values.items()})
        check_rows(len(fields), name)
        if whole:
            cells.append({as_cell(key, key, place): as_cell(v, key, place) for key, v in item})
            typed.append(dict(item))
            if len(cells[-1]) < len(item):
                positions(item.names(), item.names(), place)  # It names the repeated key.
    if fields and unseen:
        names = [each for each in offered if not has_columns(unseen, [each])]
        raise missing_columns([(name, names)], unseen)
    names = list(dict.fromkeys(key for row in cells for key in row))
    texts = [[row.get(key, "") for key in names] for row in cells]
    return Table(fields, names, texts, [[row.get(key, ABSENT) for key in names] for row in typed])
