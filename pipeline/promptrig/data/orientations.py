"""The rows of a JSON file that is one value: a row, a list in a wrapper, or a pandas table."""

from collections.abc import Sequence
from typing import Any

from promptrig.data.fields import ABSENT, JsonObject, find, is_chat, locate
from promptrig.data.tables import MAX_NAMES_SHOWN, has_columns, missing_columns
from promptrig.errors import UserError

# The column for a table's row labels, as pandas names it.
LABELS = "index"


def rows_of(whole: Any, columns: Sequence[str], name: str, is_json_lines: bool) -> Any:
    """A list of rows, or `whole` itself if it is one row or no table at all."""
    if _is_grid(whole) and whole:
        return _from_values(whole, columns, name)
    if not isinstance(whole, JsonObject):
        return whole
    members = dict(whole)
    if _is_split(members):
        return _labelled(
            _from_grid(members["columns"], members["data"], name), members.get("index")
        )
    holders = {column: locate(whole.names(), column, name) for column in columns}
    found = [holder for holder in holders.values() if holder]
    if found and all(holder or column == LABELS for column, holder in holders.items()):
        is_row = _is_row(whole, found, name, is_json_lines)
        return whole if is_row else _from_columns(whole, found, name)
    if _is_by_label(whole, columns, name):
        return _labelled([row for _, row in whole], whole.names())
    rows = _from_wrapper(whole, columns, name)
    if rows is whole and found and not _is_row(whole, found, name, is_json_lines):
        absent = [column for column, holder in holders.items() if not holder]
        raise missing_columns([(name, whole.names())], absent)
    return rows


def _is_grid(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, list) for row in value)


def _is_split(members: dict[str, Any]) -> bool:
    names = members.get("columns")
    return (
        members.keys() <= {"columns", "index", "data"}
        and isinstance(names, list)
        and all(isinstance(each, str) for each in names)
        and _is_grid(members.get("data"))
    )


def _from_values(grid: list[list[Any]], columns: Sequence[str], name: str) -> list[JsonObject]:
    """Rows without names. Their columns are numbered, unless the first row names those wanted."""
    numbers = tuple(map(str, range(len(grid[0]))))
    is_numbered = all(locate(numbers, column, name) for column in columns)
    is_text = all(isinstance(cell, str) for cell in grid[0])
    if not is_numbered and is_text and has_columns(grid[0], columns):
        return _from_grid(grid[0], grid[1:], name)
    return _from_grid(numbers, grid, name)


def _from_grid(names: Sequence[str], grid: list[list[Any]], name: str) -> list[JsonObject]:
    for number, row in enumerate(grid, 1):
        if len(row) != len(names):
            raise UserError(f"{name}, row {number} has {len(row)} values for {len(names)} columns.")
    return [JsonObject(zip(names, row, strict=True)) for row in grid]


def _is_row(
    whole: JsonObject, holders: list[tuple[int, str]], name: str, is_json_lines: bool
) -> bool:
    """Whether an object with the wanted columns is one row, rather than a table by columns."""
    if is_json_lines and not all(isinstance(value, list | JsonObject) for _, value in whole):
        return True
    for at, path in holders:
        cells = whole[at][1]
        if not isinstance(cells, list | JsonObject) or is_chat(cells):
            return True
        if path and (is_json_lines or all(find(c, path, name) is ABSENT for c in _cells(cells))):
            return True
    return False


def _from_columns(whole: JsonObject, holders: list[tuple[int, str]], name: str) -> list[JsonObject]:
    """Each column is a list or, as pandas writes it, an object keyed by row."""
    wanted = dict(whole[at] for at, _ in holders)
    keys, *others = set(map(_row_keys, wanted.values()))
    if others:
        raise UserError(f"{name}: the columns {', '.join(wanted)} do not hold the same rows.")
    table = [(column, _cells(cells)) for column, cells in whole if _row_keys(cells) == keys]
    names = [column for column, _ in table]
    rows = zip(*(cells for _, cells in table), strict=True)
    labels = keys if isinstance(keys, tuple) else None
    return _labelled([JsonObject(zip(names, row, strict=True)) for row in rows], labels)


def _row_keys(cells: Any) -> tuple[str, ...] | int | None:
    if isinstance(cells, JsonObject):
        return cells.names()
    return len(cells) if isinstance(cells, list) else None


def _cells(column: list[Any] | JsonObject) -> list[Any]:
    return [cell for _, cell in column] if isinstance(column, JsonObject) else column


def _is_by_label(whole: JsonObject, columns: Sequence[str], name: str) -> bool:
    """Whether each member is a row under its label, as in pandas' orientation `index`."""
    if not whole or not all(isinstance(row, JsonObject) for _, row in whole):
        return False
    if all(map(str.isdigit, whole.names())):
        return True
    first = whole[0][1]
    found = [each for column in columns if (each := locate(first.names(), column, name))]
    # Splits, each a table by columns, would pass for rows of lists.
    if (
        found
        and not _is_row(first, found, name, False)
        and len({*map(_row_keys, _cells(first))}) == 1
    ):
        raise _several_tables_error(whole.names(), name)
    return bool(found)


def _labelled(rows: list[JsonObject], labels: Any) -> list[JsonObject]:
    """Labels that do more than number the rows are often ids, so they become a column."""
    if not isinstance(labels, list | tuple) or len(labels) != len(rows):
        return rows
    if all(label == str(number) for number, label in enumerate(labels)):
        return rows
    if any(LABELS in row.names() for row in rows):
        return rows
    return [JsonObject(((LABELS, label), *row)) for label, row in zip(labels, rows, strict=True)]


def _from_wrapper(whole: JsonObject, columns: Sequence[str], name: str) -> Any:
    lists = {
        key: value
        for key, value in whole
        if isinstance(value, list) and value and isinstance(value[0], JsonObject)
    }
    fitting = [
        key
        for key, rows in lists.items()
        if all(locate(rows[0].names(), column, name) for column in columns)
    ]
    if len(fitting) > 1:
        raise _several_tables_error(fitting, name)
    # Where none fits, the likeliest rows give the message its list of columns.
    chosen = fitting or [key for key, rows in lists.items() if not is_chat(rows)]
    return lists[chosen[0]] if chosen else whole


def _several_tables_error(keys: Sequence[str], name: str) -> UserError:
    shown = ", ".join(keys[:MAX_NAMES_SHOWN])
    return UserError(f"{name} has rows under several keys: {shown}. Give each its own file.")
