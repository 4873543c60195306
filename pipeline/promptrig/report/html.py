"""report.html: every table's page in one file, which loads nothing and runs no script."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from promptrig.claims.verdicts import Effect, Verdict
from promptrig.report import render
from promptrig.report.page import Curve, Page, RunSummary
from promptrig.report.table import PAPER

TEMPLATES = Path(__file__).with_name("templates")
PAPERS = {"spc_": "SPC: soft prompt construction", "analogy_": "Masked prompts for analogies"}
OWN = "Your own tasks"


def web_page(pages: Sequence[Page], profile: str) -> str:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"layout": render, "chart": chart, "places": _places}
    environment.globals |= {"PAPER": PAPER, "WIDTH": WIDTH, "HEIGHT": HEIGHT}
    environment.filters |= {"data_uri": _data_uri, "tally": _tally, "mean": _mean}
    parts: dict[str, list[Page]] = {}
    for page in pages:
        titles = (name for start, name in PAPERS.items() if page.sheet.target.startswith(start))
        parts.setdefault(next(titles, OWN), []).append(page)
    return environment.get_template("report.html").render(
        profile=profile,
        pages=pages,
        parts=parts,
        verdicts=[verdict for page in pages for verdict in page.sheet.verdicts],
        runs=_runs(pages),
        departures=_departures() if parts.keys() - {OWN} else None,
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
    """The last section of docs/methods.md. Its links would lead nowhere from here."""
    reader = MarkdownIt("js-default")
    reader.add_render_rule("link_open", lambda *_: "<cite>")
    reader.add_render_rule("link_close", lambda *_: "</cite>")
    page = (TEMPLATES / "methods.md").read_text(encoding="utf-8")
    _, body = page.split("\n## Departures from the papers\n")
    return Markup(reader.render(body))


def _places(effect: Effect) -> list[float]:
    """The low end, the value and the high end, in percent of a bar with zero in its middle."""
    reach = max(abs(effect.low), abs(effect.high)) or 1
    return [round(50 + 47 * each / reach, 1) for each in (effect.low, effect.value, effect.high)]


def _mean(curve: Curve) -> float:
    return fmean(value for _, value in curve)


def _tally(verdicts: Sequence[Verdict]) -> str:
    counts = Counter(verdict.word for verdict in verdicts)
    return ", ".join(f"{count} {word}" for word, count in counts.most_common())


def _data_uri(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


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
