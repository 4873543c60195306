"""A table: its cells by key, and how they are laid out for a reader."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from promptrig.report.published import published

Key = tuple[str, str]


@dataclass(frozen=True)
class Cell:
    value: float | str | None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Text:
    text: str
    bold: bool = False
    underline: bool = False


# What a layout shows in one place. Several parts are joined by commas.
Entry = Sequence[Text]


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    # The first columns name the row. The others hold numbers, unless the grid is `prose`.
    labels: int = 1
    prose: bool = False
    title: str = ""


@dataclass(frozen=True)
class Column:
    """One or more of a table's column keys, shown together."""

    heading: str
    keys: Sequence[str]
    format: str = ".2f"


# Given a row, a column and the values of its side (ours or the paper's): bold, and underlined.
Emphasis = Callable[[str, str, Mapping[Key, float]], tuple[bool, bool]]


@dataclass
class Table:
    target: str
    title: str
    cells: dict[Key, Cell] = field(default_factory=dict)
    grids: list[Grid] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Draws on an empty Matplotlib figure.
    draw: Callable[[Any], None] | None = None
    # For `dvc metrics` and `dvc plots`.
    metrics: dict[str, dict[str, float]] | None = None
    plot: list[dict[str, Any]] | None = None

    def values(self) -> dict[Key, float]:
        pairs = ((key, cell.value) for key, cell in self.cells.items())
        return {key: value for key, value in pairs if isinstance(value, int | float)}

    def lay_out(
        self,
        labels: Sequence[str],
        rows: Mapping[str, Sequence[str]],
        columns: Sequence[Column],
        emphasis: Emphasis | None = None,
        title: str = "",
    ) -> None:
        """Add a grid in which the paper's figures, where it has any, follow each column of ours."""
        printed = published(self.target)
        ours, theirs = self.values(), {key: float(text) for key, text in printed.items()}
        header, body = list(labels), [list(map(plain, names)) for names in rows.values()]
        for column in columns:
            sides = [(column.heading, ours)]
            if any((row, key) in theirs for row in rows for key in column.keys):
                sides.append(("paper", theirs))
            for heading, values in sides:
                header.append(heading)
                for row, entries in zip(rows, body, strict=True):
                    entries.append(
                        [
                            Text(
                                format(values[row, key], column.format)
                                if values is ours
                                else _as_printed(printed[row, key], column.format),
                                *(emphasis(row, key, values) if emphasis else ()),
                            )
                            for key in column.keys
                            if (row, key) in values
                        ]
                    )
        self.grids.append(Grid(header, body, len(labels), title=title))

    def add_prose(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], title: str = ""
    ) -> None:
        body = [list(map(plain, row)) for row in rows]
        self.grids.append(Grid(header, body, len(header), prose=True, title=title))


def plain(text: str) -> list[Text]:
    return [Text(text)]


def _as_printed(text: str, format_: str) -> str:
    if format_.startswith(",") and text.isdigit():
        return f"{int(text):,}"
    return f"+{text}" if format_.startswith("+") and not text.startswith("-") else text
