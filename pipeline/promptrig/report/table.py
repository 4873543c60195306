"""A table while it is built (`Table`), and as a reader sees it in any format (`Sheet`)."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from promptrig.claims.advice import Advice
from promptrig.claims.rules import Key
from promptrig.claims.verdicts import Measured, Verdict, marks
from promptrig.data.datasets import DATASETS, get_dataset
from promptrig.data.datasets.domains import DOMAINS
from promptrig.evaluation.intervals import interval
from promptrig.evaluation.metrics import get_metric
from promptrig.runs.folder import RunFolder


def task_name(task: str) -> str:
    """A user's task keeps its own."""
    if task in (*DOMAINS, "domains", "paraphrase", "analogy"):
        return task.capitalize()
    return DATASETS[task].title if task in DATASETS else task


def metric_name(metric: str) -> str:
    return get_metric(metric).title


def baseline_row(dataset: str) -> tuple[str, str]:
    """The key and the name of a built-in data set's trivial baseline."""
    entry = get_dataset(dataset)
    return entry.baseline_key, entry.baseline_title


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
    # Which method to ship, for a user's own task.
    advice: Advice | None = None


def prose(header: Sequence[str], rows: Sequence[Sequence[str]], title: str = "") -> Grid:
    return Grid(header, [list(map(Text, row)) for row in rows], len(header), True, title)


@dataclass(frozen=True)
class Cell:
    value: float | str | None
    low: float | None = None
    high: float | None = None
    # What a claim or a gain needs, to pair this cell with another.
    measured: Measured | None = None
    # The runs behind a figure that is no score, if their warnings bear on it.
    read_from: Sequence[RunFolder] = ()

    @property
    def runs(self) -> Sequence[RunFolder]:
        return self.measured.runs if self.measured else self.read_from

    @property
    def tested(self) -> Sequence[RunFolder]:
        """Without the runs that its transfers started from, whose warnings are their own."""
        return [run for run in self.runs if run.spec.kind == "transfer"] or self.runs

    @property
    def is_void(self) -> bool:
        """Whether all its runs diverged. Its value is then only a stand-in, and is not shown."""
        return bool(self.tested) and all(run.record.error for run in self.tested)

    @classmethod
    def of(cls, measured: Measured) -> Self:
        if any(run.record.error for run in measured.runs):
            return cls(measured.estimate.value, measured=measured)
        return cls(measured.estimate.value, *interval(measured.estimate), measured)


@dataclass(frozen=True)
class Column:
    heading: str
    key: str
    format: str = ".2f"
    interval_format: str = ".1f"


# Given a row, a column and the values of its side (ours or the paper's): bold, and underlined.
Emphasis = Callable[[str, str, Mapping[Key, float]], tuple[bool, bool]]


@dataclass
class Table:
    target: str
    title: str
    published: Mapping[Key, str] = field(default_factory=dict)
    cells: dict[Key, Cell] = field(default_factory=dict)
    grids: list[Grid] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Draws on an empty Matplotlib figure.
    draw: Callable[[Any], None] | None = None
    # For `dvc metrics` and `dvc plots`.
    metrics: dict[str, dict[str, float]] | None = None
    plot: list[dict[str, Any]] | None = None
    advice: Advice | None = None

    def values(self) -> dict[Key, float]:
        """A void cell's is NaN, which a figure leaves out."""
        pairs = (
            (key, math.nan if cell.is_void else cell.value) for key, cell in self.cells.items()
        )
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
        printed = self.published
        ours, theirs = self.values(), {key: float(text) for key, text in printed.items()}
        header, body = list(labels), [list(map(Text, names)) for names in rows.values()]
        for column in columns:
            sides = [(column.heading, ours)]
            if any((row, column.key) in theirs for row in rows):
                sides.append((PAPER, theirs))
            for heading, values in sides:
                header.append(heading)
                for row, entries in zip(rows, body, strict=True):
                    if (key := (row, column.key)) not in values:
                        entries.append(Text(""))
                        continue
                    bold, underline = emphasis(*key, values) if emphasis else (False, False)
                    text = (
                        _shown(self.cells[key], column)
                        if values is ours
                        else Text(_as_printed(printed[key], column.format))
                    )
                    entries.append(replace(text, bold=bold, underline=underline))
        self.grids.append(Grid(header, body, len(labels), title=title))

    def add_prose(
        self,
        header: Sequence[str],
        rows: Sequence[Sequence[str]],
        title: str = "",
        quoted_rows: Sequence[str] = (),
    ) -> None:
        self.grids.append(replace(prose(header, rows, title), quoted_rows=quoted_rows))


def _shown(cell: Cell, column: Column) -> Text:
    shown = "diverged" if cell.is_void else format(cell.value, column.format)
    text = Text(shown, marks=marks(cell.tested))
    if cell.low is None or cell.high is None or math.isinf(cell.high):
        return text
    return replace(
        text,
        interval=(f"{cell.low:{column.interval_format}}", f"{cell.high:{column.interval_format}}"),
    )


def _as_printed(text: str, format_: str) -> str:
    if format_.startswith(",") and text.isdigit():
        return f"{int(text):,}"
    return f"+{text}" if format_.startswith("+") and not text.startswith("-") else text
