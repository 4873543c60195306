"""What a table shows of the searches behind its runs: every trial, a plot, and notes."""

import math
from collections.abc import Iterator, Sequence
from textwrap import fill
from typing import Any

from promptrig.claims.verdicts import span
from promptrig.methods import without_loss
from promptrig.report.figures import BLUE, GREY, ORANGE
from promptrig.report.render import csv_text
from promptrig.search import Search

PANELS_IN_A_ROW, PANEL_HEIGHT = 3, 2.6
MAX_TRANSFER_WARNINGS, TITLE_LETTERS = 2, 34


def trials_csv(searches: Sequence[Search]) -> str:
    keys = sorted({key for each in searches for key in each.search.space} - {"learning_rate"})
    header = ("method", "trial", "learning_rate", *keys, "search", "status")
    lines = (
        (
            *(each.spec.row, trial.number, repr(trial.settings["learning_rate"])),
            *(_exact(trial.settings.get(key)) for key in keys),
            *(each.spec.search_name, trial.status, trial.cross_entropy),
            *(trial.steps, trial.score, trial is each.winner),
        )
        for each in searches
        for trial in each.trials
    )
    return csv_text(
        (*header, "validation_cross_entropy", "steps", "validation_score", "chosen"), lines
    )


def _exact(value: Any) -> Any:
    """As text, since a CSV's numbers are rounded to six places."""
    return repr(value) if isinstance(value, float) and value > 0 else value


def search_notes(searches: Sequence[Search]) -> Iterator[str]:
    runs, transfers = _by_kind(searches)
    if runs:
        share = runs[0].search.share
        yield (
            "Each method's settings were searched on validation data by the same rule, with seeds "
            f"of their own, in {span([len(each.trials) for each in runs])} trials."
            + (f" They use {share:.0%} of the data." if share < 1 else "")
        )
        chosen = (
            f"{each.spec.search_name} {', '.join(f'{k} {v}' for k, v in each.chosen.items())}"
            for each in runs
        )
        yield f"Chosen: {'; '.join(chosen)}."
    if transfers:
        yield (
            f"Each transfer's learning rate and steps were chosen in {transfers[0].search.trials} "
            "trials that validate on a quarter of its shots, and on no other data of its target."
        )


def search_warnings(searches: Sequence[Search]) -> list[str]:
    runs, transfers = (
        [w for each in group for w in each.warnings()] for group in _by_kind(searches)
    )
    if (more := len(transfers) - MAX_TRANSFER_WARNINGS) > 0:
        transfers[MAX_TRANSFER_WARNINGS:] = [f"{more} more transfers failed or chose at an edge."]
    return [f"Warning: {warning}" for warning in (*runs, *transfers)]


def panels(searches: Sequence[Search]) -> dict[str, list[Search]]:
    """A method shares its panel with its versions with a loss. Transfers are too many to plot."""
    found: dict[str, list[Search]] = {}
    for each in _by_kind(searches)[0]:
        plain = each.spec.model_copy(update={"method": without_loss(each.spec.method)})
        found.setdefault(plain.search_name, []).append(each)
    return found


def draw_searches(searches: Sequence[Search], figure: Any) -> None:
    groups = panels(searches)
    columns = min(len(groups), PANELS_IN_A_ROW)
    rows = math.ceil(len(groups) / columns)
    figure.set_size_inches(max(3 * columns, 6), PANEL_HEIGHT * rows + 0.8)
    for number, (title, group) in enumerate(groups.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for each in group:
            _draw(axes, each, ORANGE if each.spec.loss else BLUE)
        axes.set_title(fill(title, TITLE_LETTERS), fontsize="medium")
        axes.set(xscale="log", xlabel="Learning rate", ylabel="Validation cross-entropy")
        # Within a decade, Matplotlib would label every minor tick, and the labels would overlap.
        low, high = axes.get_xlim()
        rates = [float(f"{low * (high / low) ** share:.1g}") for share in (0.1, 0.5, 0.9)]
        axes.set_xticks(rates, [f"{rate:g}" for rate in rates])
        axes.minorticks_off()
        axes.grid(color=GREY, alpha=0.2)
    keys = {
        "plain": {"marker": "s", "color": BLUE},
        "auxiliary loss": {"marker": "s", "color": ORANGE},
        **{label: style | {"color": GREY} for label, style in MARKERS.items()},
    }
    handles = [axes.plot([], [], ls="", label=label, **style)[0] for label, style in keys.items()]
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=2 * columns + 1,
        frameon=False,
        fontsize="small",
    )


MARKERS: dict[str, dict[str, Any]] = {
    "stopped early": {"marker": "o", "markerfacecolor": "none"},
    "finished": {"marker": "o"},
    "chosen": {"marker": "*", "markersize": 13},
    "failed": {"marker": "x"},
}


def _draw(axes: Any, search: Search, colour: str) -> None:
    for trial in search.trials:
        style = MARKERS["chosen" if trial is search.winner and not trial.failed else trial.status]
        loss = trial.first_cross_entropy or trial.cross_entropy or math.inf
        # A failed trial's loss may be huge or missing, so it is shown at the untrained model's.
        ceiling = trial.history[0]["validation_cross_entropy"] if trial.history else 0
        axes.plot(trial.learning_rate, min(loss, ceiling), color=colour, alpha=0.8, **style)


def _by_kind(searches: Sequence[Search]) -> tuple[list[Search], list[Search]]:
    transfers = [each for each in searches if each.spec.kind == "transfer"]
    return [each for each in searches if each.spec.kind != "transfer"], transfers
