"""The report's loss charts. Methods that are compared share a chart, and so a scale."""

from collections.abc import Sequence
from typing import NamedTuple

from promptrig.methods import without_loss
from promptrig.report.page import Page, RunSummary

TITLES = {
    "validation_cross_entropy": "Validation cross-entropy",
    "cross_entropy": "Training cross-entropy",
    "auxiliary_loss": "Auxiliary term",
}
# In the units of the SVG's viewBox.
WIDTH, HEIGHT = 300, 130


class Line(NamedTuple):
    # Its place in the figure's legend.
    series: int
    points: list[tuple[float, float]]


class Chart(NamedTuple):
    term: str
    title: str
    # The losses at the bottom and top edges, and the step at the right one.
    low: float
    high: float
    steps: float
    lines: list[Line]


class Figure(NamedTuple):
    id: str
    heading: str
    # The runs of each colour, which differ only in their seeds.
    series: dict[str, list[RunSummary]]

    @property
    def charts(self) -> list[Chart]:
        return [chart for term in TITLES if (chart := self._chart(term))]

    def _chart(self, term: str) -> Chart | None:
        curves = [
            (number, run.curves[term])
            for number, runs in enumerate(self.series.values())
            for run in runs
            if term in run.curves
        ]
        if not (points := [point for _, curve in curves for point in curve]):
            return None
        low, high = min(loss for _, loss in points), max(loss for _, loss in points)
        steps, span = max(step for step, _ in points) or 1, high - low or 1

        def placed(step: float, loss: float) -> tuple[float, float]:
            return round(WIDTH * step / steps, 1), round(HEIGHT * (high - loss) / span, 1)

        lines = [Line(number, [placed(*point) for point in curve]) for number, curve in curves]
        return Chart(term, TITLES[term], low, high, steps, lines)


class Curves:
    """A figure for each method without and with its losses, and for the methods of each verdict."""

    def __init__(self, pages: Sequence[Page]) -> None:
        self._runs: dict[str, dict[str, dict[str, RunSummary]]] = {}
        for run in (run for page in pages for run in page.runs if run.curves):
            self._runs.setdefault(run.heading, {}).setdefault(_series(run.name), {})[run.name] = run
        self._figures: dict[tuple[str, frozenset[str]], Figure] = {}
        self.of_claim = {
            claim: [
                figure
                for heading, names in compared.items()
                if (figure := self._figure(heading, list(map(_series, names))))
            ]
            for page in pages
            for claim, compared in page.compared.items()
        }
        self._linked = {figure.heading for figure in self._figures.values()}
        for heading, series in self._runs.items():
            for name in series:
                pair = [other for other in series if without_loss(other) == without_loss(name)]
                drawn = (names for place, names in self._figures if place == heading)
                if len(pair) > 1 or not any(name in names for names in drawn):
                    self._figure(heading, pair)

    def by_heading(self) -> dict[str, list[Figure]]:
        figures = self._figures.values()
        return {name: [each for each in figures if each.heading == name] for name in self._runs}

    def is_linked(self, heading: str) -> bool:
        return heading in self._linked

    def _figure(self, heading: str, names: Sequence[str]) -> Figure | None:
        known = self._runs.get(heading, {}).items()
        # With the plain method first, it has the same colour in every pair.
        series = {name: list(runs.values()) for name, runs in known if name in names}
        series = dict(sorted(series.items(), key=lambda each: each[0] != without_loss(each[0])))
        if not series:
            return None
        new = Figure(f"curves-{len(self._figures) + 1}", heading, series)
        return self._figures.setdefault((heading, frozenset(series)), new)


def _series(name: str) -> str:
    """A run's name ends in its seed."""
    return name.rpartition("-")[0]
