"""The picture of a user's study: each row's score, what it costs, and what more data gives."""

import math
from collections.abc import Sequence
from itertools import cycle
from textwrap import fill
from typing import Any

from promptrig.data.prepared import read_manifest
from promptrig.methods import method_name
from promptrig.report.figures import BLUE, GREEN, GREY, NARROW, PALETTE, error_bars
from promptrig.report.inputs import Inputs
from promptrig.report.table import Table, metric_name

# In inches.
LINE_HEIGHT, PANEL_HEIGHT, AROUND_A_PANEL = 0.17, 2.8, 1.0
NARROW_LABEL, WIDE_LABEL = 19, 46
# The share by which a curve's points move sideways, so that intervals do not hide each other.
DODGE = 0.025


class Overview:
    def __init__(
        self, table: Table, inputs: Inputs, rows: Sequence[str], baseline: tuple[str, str]
    ) -> None:
        """`rows` are those at their full size."""
        self._table, self._inputs, self._baseline = table, inputs, baseline
        self._metric, self._values = inputs.runs[0].spec.metric, table.values()
        self._full = rows
        self._axis = f"Test {metric_name(self._metric)}"
        scored = [row for row in rows if not math.isnan(self._score(row))]
        self._ranked = sorted(scored, key=lambda row: -self._score(row))

    def draw(self, figure: Any) -> None:
        is_narrow = (width := figure.get_figwidth()) <= NARROW[0]
        letters = NARROW_LABEL if is_narrow else WIDE_LABEL
        labels = [
            fill(f"{at}. {self._name(row)}", letters) for at, row in enumerate(self._ranked, 1)
        ]
        lines = 0.6 + max(len(label.splitlines()) for label in labels)
        curves = self._curves()
        count = 1 + len(curves)
        across = 1 if is_narrow else min(count, 3)
        legend = LINE_HEIGHT * len(self._sized_methods()) / (2 if is_narrow else 4)
        heights = [
            LINE_HEIGHT * lines * len(labels) + AROUND_A_PANEL,
            PANEL_HEIGHT * math.ceil(count / across) + legend,
        ]
        figure.set_size_inches(width, sum(heights))
        top, bottom = figure.subfigures(2, 1, height_ratios=heights)
        self._draw_scores(top, labels)
        cost, *others = (
            bottom.add_subplot(math.ceil(count / across), across, at + 1) for at in range(count)
        )
        self._draw_costs(cost)
        handles: dict[str, Any] = {}
        for axes, (title, methods) in zip(others, curves.items(), strict=True):
            axes.sharey(others[0])
            handles |= self._draw_curves(axes, title, methods)
        if handles:
            style = {"frameon": False, "fontsize": "small", "ncols": 2 if is_narrow else 4}
            bottom.legend(handles.values(), handles, loc="outside lower center", **style)

    def _name(self, row: str) -> str:
        """Without its size, which all of these share."""
        has_size = row.partition("/")[0] in self._sized_methods()
        return method_name(row.rpartition("/")[0] if has_size else row)

    def _score(self, row: str) -> float:
        return self._values[row, self._metric]

    def _colour(self, row: str) -> str:
        if self._values.get((row, "recommended")):
            return GREEN
        return GREY if row.partition("/")[0] == "untuned" else BLUE

    def _draw_scores(self, figure: Any, labels: Sequence[str]) -> None:
        axes = figure.add_subplot()
        for at, row in enumerate(self._ranked):
            bar = error_bars(self._table, [(row, self._metric)])
            name = "Recommended" if (colour := self._colour(row)) == GREEN else None
            axes.errorbar(
                self._score(row), at, xerr=bar, fmt="o", capsize=3, color=colour, label=name
            )
        key, name = self._baseline
        axes.axvline(self._score(key), color=GREY, linestyle="--", linewidth=1, label=name)
        axes.set_yticks(range(len(labels)), labels, fontsize="small")
        axes.set(xlabel=f"{self._axis}, 95% interval", ylim=(len(labels) - 0.5, -0.5))
        axes.grid(color=GREY, alpha=0.15)
        figure.legend(loc="outside upper right", ncols=2, frameon=False, fontsize="small")

    def _draw_costs(self, axes: Any) -> None:
        """A point has its row's number, since names would cover each other."""
        # The rows far behind would squeeze the others together.
        ahead = [row for row in self._ranked if self._score(row) > self._score(self._baseline[0])]
        trained = [row for row in ahead if self._colour(row) != GREY]
        for at, row in reversed(list(enumerate(self._ranked, 1))):
            if trained[1:] and row not in trained and self._score(row) < self._score(trained[-1]):
                continue
            if (seconds := self._values.get((row, "training_seconds"))) is not None:
                point = seconds, self._score(row)
                axes.plot(
                    *point, "o", markersize=12, color=self._colour(row), markeredgecolor="white"
                )
                axes.annotate(
                    str(at),
                    point,
                    ha="center",
                    va="center_baseline",
                    color="white",
                    fontsize=7,
                    zorder=2,
                )
        axes.set(title="Score against cost", xlabel="Training seconds", ylabel=self._axis)
        axes.margins(0.1)
        axes.grid(color=GREY, alpha=0.15)

    def _sized_methods(self) -> list[str]:
        specs = (
            seeds[0].spec for row, seeds in self._inputs.rows().items() if row not in self._full
        )
        return list(dict.fromkeys(spec.method for spec in specs))

    def _curves(self) -> dict[str, dict[str, list[str]]]:
        """By backbone and by method, the rows from the smallest size on."""
        found: dict[str, dict[str, list[str]]] = {}
        sized = self._sized_methods()
        for row, (first, *_) in self._inputs.rows().items():
            if first.spec.method in sized:
                backbone = "".join(row.split("/")[1:-1])
                found.setdefault(backbone, {}).setdefault(first.spec.method, []).append(row)
        # A method that is on no backbone of the axis is drawn beside each.
        shared = found.pop("", {}) if len(found) > 1 else {}
        return {backbone: methods | shared for backbone, methods in found.items()}

    def _draw_curves(self, axes: Any, title: str, methods: dict[str, list[str]]) -> dict[str, Any]:
        assert self._inputs.data
        whole = read_manifest(self._inputs.data)["splits"]["train"]["rows"]
        runs = self._inputs.rows()
        handles, ticks, every = {}, set(), self._sized_methods()
        for at, (method, colour) in enumerate(zip(every, cycle(PALETTE))):
            if rows := methods.get(method):
                ticks.update(
                    sizes := [min(runs[row][0].spec.train_rows or whole, whole) for row in rows]
                )
                places = [size * (1 + DODGE) ** (at - (len(every) - 1) / 2) for size in sizes]
                bars = error_bars(self._table, [(row, self._metric) for row in rows])
                style = {"marker": "o", "markersize": 4, "elinewidth": 0.8, "color": colour}
                handles[method_name(method)] = axes.errorbar(
                    places, list(map(self._score, rows)), bars, **style
                )
        axes.axhline(self._score(self._baseline[0]), color=GREY, linestyle="--", linewidth=1)
        axes.set(
            title=title or "Learning curves",
            xscale="log",
            xlabel="Training rows",
            ylabel=self._axis,
        )
        axes.set_xticks(sorted(ticks), [f"{each:,}" for each in sorted(ticks)])
        axes.minorticks_off()
        axes.grid(color=GREY, alpha=0.15)
        return handles
