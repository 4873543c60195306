"""Finding the header row, and the wanted columns in it."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from promptrig.errors import UserError

Fields = dict[str, str]
MOST_NAMES_SHOWN = 20


def plain(name: str) -> str:
    """A column's name without case or stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_blank(cells: Iterable[str]) -> bool:
    return not any(map(str.strip, cells))


def has_columns(names: Iterable[str], columns: Sequence[str]) -> bool:
    return set(map(plain, columns)) <= set(map(plain, names))


def position(names: Sequence[str], column: str, place: str) -> int | None:
    """Where `column` is among `names`. Its exact spelling wins over a loose one."""
    found = [at for at, name in enumerate(names) if name == column]
    found = found or [at for at, name in enumerate(names) if plain(name) == plain(column)]
    if len(found) > 1:
        raise UserError(f"{place} has {len(found)} columns named `{column}`. Rename all but one.")
    return found[0] if found else None


def positions(names: Sequence[str], columns: Sequence[str], place: str) -> dict[str, int]:
    found = {column: position(names, column, place) for column in columns}
    if None in found.values():
        raise missing_columns([(place, names)], columns)
    return {column: at for column, at in found.items() if at is not None}


def missing_columns(rows: Sequence[tuple[str, Sequence[str]]], columns: Sequence[str]) -> UserError:
    """The error for the likeliest header among `rows`, each given with its place."""

    def likeness(row: tuple[str, Sequence[str]]) -> tuple[int, int, bool]:
        names = [plain(name[:200]) for name in row[1] if name.strip()]
        close = sum(bool(difflib.get_close_matches(plain(c), names, cutoff=0.75)) for c in columns)
        return sum(plain(column) in names for column in columns), close, len(names) > 1

    place, cells = max(rows, key=likeness)
    names = [" ".join(cell.split())[:60] for cell in cells if cell.strip()]
    absent = next(column for column in columns if not has_columns(cells, [column]))
    spelled = {plain(name): name for name in names}
    close = difflib.get_close_matches(plain(absent), spelled, n=1)
    hint = f" Did you mean `{spelled[close[0]]}`?" if close else ""
    shown = ", ".join(names[:MOST_NAMES_SHOWN]) + (", ..." if names[MOST_NAMES_SHOWN:] else "")
    return UserError(f"{place} has no column `{absent}`.{hint} Its columns: {shown or 'none'}.")
