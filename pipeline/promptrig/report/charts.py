"""The geometry of the report's small loss charts. A hundred Matplotlib figures would be slow."""

from collections.abc import Mapping
from typing import NamedTuple

from promptrig.report.glimpses import Curve

# In the units of the SVG's viewBox.
WIDTH, HEIGHT = 200, 70


class Chart(NamedTuple):
    # The loss at the top edge, and the step at the right one. Both axes start at zero.
    top: float
    steps: float
    lines: dict[str, list[tuple[float, float]]]
    last: dict[str, float]


def chart(curves: Mapping[str, Curve], *terms: str) -> Chart | None:
    """One scale for those of `terms` that the run has."""
    shown = {term: curves[term] for term in terms if term in curves}
    if not shown:
        return None
    top = max(loss for curve in shown.values() for _, loss in curve) or 1
    steps = max(step for curve in curves.values() for step, _ in curve) or 1
    lines = {
        term: [(round(WIDTH * x / steps, 1), round(HEIGHT * (1 - y / top), 1)) for x, y in curve]
        for term, curve in shown.items()
    }
    return Chart(top, steps, lines, {term: curve[-1][1] for term, curve in shown.items()})
