"""JSON and JSON Lines. Numbers keep their spelling."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from promptrig.data.tabular import limits
from promptrig.data.tabular.header import Fields, has_columns, position, positions
from promptrig.errors import UserError

NOT_SPACE = re.compile(r"[^\s\ufeff]")
HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class JsonObject(tuple[tuple[str, Any], ...]):
    """An object's members in order. A dict would hide a repeated key."""

    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self)


DECODER = json.JSONDecoder(
    object_pairs_hook=JsonObject,
    parse_int=str,
    parse_float=str,
    # Python writes NaN for a table's missing value.
    parse_constant=lambda word: None if word == "NaN" else word,
)


def read(text: str, columns: Sequence[str], name: str) -> list[Fields]:
    @lru_cache(maxsize=1000)
    def find(names: tuple[str, ...], column: str) -> int | None:
        return position(names, column, place)

    _check_size(text, name)
    rows: list[Fields] = []
    seen: dict[str, None] = {}
    for place, item in _items(text, columns, name):
        if not isinstance(item, JsonObject):
            raise UserError(f"{place} must be a JSON object with the key `{columns[0]}`.")
        if not item:
            continue
        names = item.names()
        seen.update(dict.fromkeys(names))
        # Writers often leave out a key whose value is missing.
        values = {c: None if (at := find(names, c)) is None else item[at][1] for c in columns}
        rows.append({column: _text(value, column, place) for column, value in values.items()})
        limits.check_rows(len(rows), name)
    if rows and not has_columns(seen, columns):
        positions(list(seen), [c for c in columns if not has_columns(seen, [c])], name)
    return rows


def _check_size(text: str, name: str) -> None:
    """Counting the rows of the two usual forms is much quicker than keeping them."""
    if text.count("{") <= limits.MOST_ROWS:
        return
    if text.startswith("{"):
        limits.check_rows(text.count("}\n{") + 1, name)
    elif text.startswith("["):
        with suppress(ValueError, RecursionError):  # Reading will name the fault.
            limits.check_rows(sum(map(bool, json.loads(text, object_pairs_hook=len))), name)


def _items(text: str, columns: Sequence[str], name: str) -> Iterator[tuple[str, Any]]:
    for line, value, is_alone in _values(text, name):
        if is_alone and isinstance(value, JsonObject):
            value = _unwrapped(value, columns, name)
        if isinstance(value, list):
            start = name if is_alone else f"{name}, line {line}"
            yield from ((f"{start}, item {at}", item) for at, item in enumerate(value, 1))
        else:
            yield f"{name}, line {line}", value


def _values(text: str, name: str) -> Iterator[tuple[int, Any, bool]]:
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
                f"{name}, line {error.lineno}, column {error.colno} is cut short or not valid "
                f"JSON{within}: {error.msg.removesuffix(' at').removesuffix(' starting')}."
            ) from error
        except RecursionError as error:
            raise UserError(f"{name}, line {line} is nested too deeply to read.") from error
        following = NOT_SPACE.search(text, end)
        yield line, value, start is first and not following
        start = following


def _unwrapped(whole: JsonObject, columns: Sequence[str], name: str) -> Any:
    """The rows of a file that is one object: a row, a table by columns, or a list in a wrapper."""
    if has_columns(whole.names(), columns):
        table = {c: whole[at][1] for c, at in positions(whole.names(), columns, name).items()}
        if all(isinstance(cells, list | JsonObject) for cells in table.values()):
            return _by_rows(table, name)
        return whole
    lists = {
        key: value
        for key, value in whole
        if isinstance(value, list) and value and isinstance(value[0], JsonObject)
    }
    fitting = [key for key, rows in lists.items() if has_columns(rows[0].names(), columns)]
    if len(fitting) > 1:
        raise UserError(
            f"{name} has rows under several keys: {', '.join(fitting)}. Give each its own file."
        )
    return lists[(fitting or list(lists))[0]] if lists else whole


def _by_rows(table: dict[str, Any], name: str) -> list[JsonObject]:
    """Each column is a list or, as pandas writes it, an object keyed by row."""
    keys = {c.names() if isinstance(c, JsonObject) else len(c) for c in table.values()}
    if len(keys) > 1:
        raise UserError(f"{name}: the columns {', '.join(table)} do not hold the same rows.")
    cells = [[v for _, v in c] if isinstance(c, JsonObject) else c for c in table.values()]
    return [JsonObject(zip(table, row, strict=True)) for row in zip(*cells, strict=True)]


def _text(value: Any, column: str, place: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, str):
        kind = "a list" if isinstance(value, list) else "an object"
        raise UserError(f"{place}: `{column}` holds {kind}. Join it into one text.")
    if HALF_CHARACTER.search(value):
        raise UserError(f"{place}: `{column}` holds half a character (a lone \\uD8.. escape).")
    return value
