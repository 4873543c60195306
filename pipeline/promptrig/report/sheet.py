"""A table as a reader sees it, whatever the format."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from promptrig.claims.verdicts import Verdict

PAPER = "paper"


@dataclass(frozen=True)
class Text:
    text: str
    bold: bool = False
    underline: bool = False
    interval: tuple[str, str] | None = None
    # The footnote marks of the warnings of the runs behind a score.
    marks: str = ""


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[Text]]
    # The first columns name the row. The others hold numbers, unless the grid is `prose`.
    labels: int = 1
    prose: bool = False
    title: str = ""
    # The CSV rows behind a grid that quotes a data set, which is not ours to publish.
    quoted_rows: Sequence[str] = ()


@dataclass
class Sheet:
    target: str
    title: str
    grids: list[Grid] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    has_figure: bool = False
    # The footnotes to those marks.
    warnings: list[str] = field(default_factory=list)


def prose(header: Sequence[str], rows: Sequence[Sequence[str]], title: str = "") -> Grid:
    return Grid(header, [list(map(Text, row)) for row in rows], len(header), True, title)
