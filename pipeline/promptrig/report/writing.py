"""A table's files: CSV, Markdown and LaTeX, its figure, its page, and what DVC shows of it."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from promptrig.claims.caveats import footnotes
from promptrig.files import staged, write_json, write_text
from promptrig.report.csv_text import csv_text
from promptrig.report.glimpses import glimpses
from promptrig.report.inputs import Inputs
from promptrig.report.judging import judge
from promptrig.report.latex import latex
from promptrig.report.markdown import markdown
from promptrig.report.notes import common_notes
from promptrig.report.page import Page, write_page
from promptrig.report.provenance import Provenance
from promptrig.report.published import published
from promptrig.report.sheet import Sheet
from promptrig.report.table import Table
from promptrig.tracking.mirror import LISTING_FORMAT


def write_table(table: Table, inputs: Inputs, origin: Provenance, results: Path) -> Path:
    """Add the common notes and the verdicts, write the files, and return their listing."""
    name = table.target
    # A Decimal keeps the printed digits, and is not taken for text.
    paper = {key: Decimal(text) for key, text in published(name).items()}
    notes, verdicts = common_notes(inputs, table) + table.notes, judge(table, inputs.overrides)
    scored = [run for cell in table.cells.values() for run in cell.runs] or inputs.runs
    warnings = [f"Warning ({mark}): {text}" for mark, text in footnotes(scored).items()]
    sheet = Sheet(name, table.title, table.grids, notes, verdicts, bool(table.draw), warnings)
    cells = (
        (*key, cell.value, cell.low, cell.high, paper.get(key)) for key, cell in table.cells.items()
    )
    texts = {
        f"tables/{name}.csv": csv_text(("row", "column", "value", "low", "high", "paper"), cells),
        f"tables/{name}.md": markdown(sheet),
        f"tables/{name}.tex": latex(sheet),
    }
    for file, text in texts.items():
        write_text(results / file, text)
    figures = _write_figures(table.draw, results, name) if table.draw else []
    svg = (results / figures[-1]).read_text(encoding="utf-8") if figures else ""
    write_page(results / f"pages/{name}.json", Page(sheet, origin, glimpses(inputs.runs), svg))
    if table.metrics is not None:
        write_json(results / f"metrics/{name}.json", table.metrics)
    if table.plot is not None:
        points = (point.values() for point in table.plot)
        write_text(results / f"plots/{name}.csv", csv_text(list(table.plot[0]), points))
    keys = [run.key for run in inputs.runs]
    return write_listing(results, name, inputs.profile, keys, [*texts, *figures], _by_cell(table))


def _by_cell(table: Table) -> list[dict[str, str]]:
    return [
        {"row": row, "column": column, "run": run.spec.name, "warning": warning}
        for (row, column), cell in table.cells.items()
        for run in cell.runs
        for warning in run.warnings
    ]


def write_listing(
    results: Path,
    target: str,
    profile: str,
    runs: Sequence[str],
    files: Sequence[str],
    warnings: Sequence[dict[str, str]] = (),
) -> Path:
    """What MLflow shows of a target, and the warnings for a program that reads its CSV."""
    listing = {"target": target, "profile": profile, "runs": runs, "files": files}
    write_json(
        path := results / f"tables/{target}.json",
        {"format": LISTING_FORMAT, **listing, "warnings": warnings},
    )
    return path


def _write_figures(draw: Callable[[Any], None], results: Path, name: str) -> list[str]:
    import matplotlib
    from matplotlib.figure import Figure

    # With a fixed salt and no date, the same figure gives the same bytes.
    style = {"svg.hashsalt": name, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style):  # type: ignore[arg-type]
        draw(figure := Figure(figsize=(9, 4), layout="constrained"))
        for kind, metadata in (("png", {}), ("svg", {"Date": None})):
            with staged(results / f"figures/{name}.{kind}") as draft:
                figure.savefig(draft, format=kind, dpi=150, metadata=metadata)
    return [f"figures/{name}.png", f"figures/{name}.svg"]
