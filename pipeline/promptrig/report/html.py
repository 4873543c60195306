"""report.html: every table's page in one file, which loads nothing and runs no script."""

import base64
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from promptrig.claims.verdicts import Verdict
from promptrig.report import render
from promptrig.report.answers import answers, tally
from promptrig.report.curves import HEIGHT, WIDTH, Curves
from promptrig.report.page import Curve, Page, RunSummary
from promptrig.report.table import PAPER, Grid

TEMPLATES = Path(__file__).with_name("templates")
# What fits a quarter of a phone's width.
MAX_SHORT_CELL = 9


def web_page(pages: Sequence[Page], profile: str) -> str:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"layout": render, "places": _places, "row_titles": _row_titles}
    environment.globals |= {"PAPER": PAPER, "WIDTH": WIDTH, "HEIGHT": HEIGHT}
    environment.globals |= {"has_long_cells": _has_long_cells}
    environment.filters |= {"data_uri": _data_uri, "tally": tally, "mean": _mean}
    parts: dict[str, list[Page]] = {}
    for page in (page for page in pages if not page.sheet.advice):
        parts.setdefault(page.study, []).append(page)
    return environment.get_template("report.html").render(
        profile=profile,
        pages=pages,
        answers=answers(pages, profile),
        parts=parts,
        verdicts=[verdict for page in pages for verdict in page.sheet.verdicts],
        runs=_runs(pages),
        curves=Curves(pages),
        differences={
            f"differences-{each.claim or page.sheet.target}": each
            for page in pages
            for each in page.differences
        },
        departures=_departures() if profile != "own" else None,
        settings=_settings(pages),
    )


def _runs(pages: Sequence[Page]) -> dict[str, list[RunSummary]]:
    """By heading. Several tables show the same run, and it is listed once."""
    runs: dict[str, dict[str, RunSummary]] = {}
    for page in pages:
        for run in page.runs:
            runs.setdefault(run.heading, {})[run.name] = run
    return {heading: list(named.values()) for heading, named in runs.items()}


def _settings(pages: Sequence[Page]) -> dict[str, list[str]]:
    """Each params.yaml that built a table, with those tables. An edit rebuilds only some."""
    targets: dict[str, list[str]] = {}
    for page in pages:
        text = yaml.safe_dump(
            page.provenance.params, sort_keys=False, default_flow_style=None, allow_unicode=True
        )
        targets.setdefault(text, []).append(page.sheet.target)
    return targets


def _departures() -> Markup:
    """The last section of docs/methods.md, without its links, which would lead nowhere."""
    reader = MarkdownIt("js-default")
    for rule in ("link_open", "link_close"):
        reader.add_render_rule(rule, lambda *_: "")
    page = (TEMPLATES / "methods.md").read_text(encoding="utf-8")
    _, body = page.split("\n## Departures from the papers\n")
    tokens, headings = reader.parse(body), list[str]()
    for token, following in pairwise(tokens):
        if token.type == "thead_open":
            headings = []
        elif token.type == "th_open":
            headings.append(following.content)
        elif token.type == "tr_open":
            column = iter(headings)
        elif token.type == "td_open":  # On a phone, each cell stands under its column's name.
            token.attrSet("data-heading", next(column))
    return Markup(reader.renderer.render(tokens, reader.options, {}))


def _places(verdict: Verdict) -> list[float]:
    """The low end, the value, the high end and the paper's effect, in percent of a bar around 0."""
    effect = verdict.effect
    assert effect and effect.low is not None and effect.high is not None
    values = (effect.low, effect.value, effect.high, verdict.paper or 0)
    reach = max(map(abs, values)) or 1
    return [round(50 + 47 * each / reach, 1) for each in values]


def _row_titles(grid: Grid) -> list[str]:
    """On a phone each row stands alone, so it repeats a first label that only its group shows."""
    labels = [[entry.text for entry in row[: grid.labels]] for row in grid.rows]
    repeats = Counter(tuple(row[1:]) for row in labels)
    titles, group = [], ""
    for first, *rest in labels:
        # A baseline's row has no first label either, but it occurs once, and is in no group.
        group = first or (group if rest and repeats[tuple(rest)] > 1 else "")
        *outer, last = zip(grid.header, (group, *rest), strict=False)
        titles.append(
            " \N{MIDDLE DOT} ".join([*(f"{name}: {text}" for name, text in outer if text), last[1]])
        )
    return titles


def _has_long_cells(grid: Grid) -> bool:
    return any(len(each.text) > MAX_SHORT_CELL for row in grid.rows for each in row[grid.labels :])


def _mean(curve: Curve) -> float:
    return fmean(value for _, value in curve)


def _data_uri(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
