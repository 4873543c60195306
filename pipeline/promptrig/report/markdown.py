"""A table as Markdown, padded so that it reads well in a terminal too."""

import re
from collections.abc import Mapping, Sequence

from promptrig.claims.verdicts import Verdict
from promptrig.report.sheet import Grid, Sheet, Text
from promptrig.report.verdict_layout import grouped, numbered_bases, verdict_grid, verdict_notes

# An underscore inside a word starts no emphasis, and method names are full of them.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
LIST_MARKER = re.compile(r"^(\d*)([-+.)])")


def markdown(sheet: Sheet) -> str:
    parts = [f"## {escape(sheet.title)}"]
    if sheet.has_figure:
        parts.append(f"![{escape(sheet.title)}](../figures/{sheet.target}.png)")
    parts += [*map(_titled, sheet.grids), _bullets([*sheet.warnings, *sheet.notes])]
    if sheet.verdicts:
        parts.append(_verdicts({"Claims": sheet.verdicts}))
    return "\n\n".join(filter(None, parts)) + "\n"


def verdicts_markdown(verdicts: Sequence[Verdict]) -> str:
    return _verdicts(grouped(verdicts)) if verdicts else "No claim was tested."


def _verdicts(groups: Mapping[str, Sequence[Verdict]]) -> str:
    verdicts = [verdict for group in groups.values() for verdict in group]
    grids = [verdict_grid(each, title, numbered_bases(verdicts)) for title, each in groups.items()]
    return "\n\n".join([*map(_titled, grids), _bullets(verdict_notes(verdicts))])


def _titled(grid: Grid) -> str:
    return f"### {escape(grid.title)}\n\n" * bool(grid.title) + _grid(grid)


def _bullets(notes: Sequence[str]) -> str:
    return "\n".join("- " + LIST_MARKER.sub(r"\1\\\2", escape(note)) for note in notes)


def escape(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", one_line(text))


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _grid(grid: Grid) -> str:
    rows = [[_entry(entry) for entry in row] for row in ([*map(Text, grid.header)], *grid.rows)]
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


def _entry(entry: Text) -> str:
    text = f"**{escape(entry.text)}**" if entry.bold else escape(entry.text)
    text = f"<u>{text}</u>" if entry.underline else text
    text = f"{text} ({' to '.join(entry.interval)})" if entry.interval else text
    return f"{text} ({entry.marks})" if entry.marks else text
