"""A table as Markdown, padded so that it reads well in a terminal too."""

import re

from promptrig.report.table import Entry, Grid, Table, plain

# An underscore inside a word starts no emphasis, and method names are full of them.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
LIST_MARKER = re.compile(r"^(\d*)([-+.)])")


def markdown(table: Table) -> str:
    parts = [f"## {escape(table.title)}"]
    if table.draw:
        parts.append(f"![{escape(table.title)}](../figures/{table.target}.png)")
    for grid in table.grids:
        parts += [f"### {escape(grid.title)}"] * bool(grid.title) + [_grid(grid)]
    notes = (LIST_MARKER.sub(r"\1\\\2", escape(note)) for note in table.notes)
    parts.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(filter(None, parts)) + "\n"


def escape(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", one_line(text))


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _grid(grid: Grid) -> str:
    rows = [[_entry(entry) for entry in row] for row in ([*map(plain, grid.header)], *grid.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * (w - 1) + "-:"[i >= grid.labels] for i, w in enumerate(widths)])
    padded = (
        [
            text.ljust(width) if index < grid.labels else text.rjust(width)
            for index, (text, width) in enumerate(zip(row, widths, strict=True))
        ]
        for row in rows
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def _entry(entry: Entry) -> str:
    parts = []
    for part in entry:
        text = f"**{escape(part.text)}**" if part.bold else escape(part.text)
        parts.append(f"<u>{text}</u>" if part.underline else text)
    return ", ".join(parts)
