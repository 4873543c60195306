"""A table's files: CSV, Markdown and LaTeX, its figure, and what DVC shows of it."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from promptrig.files import staged, write_json, write_text
from promptrig.report.inputs import Inputs
from promptrig.report.latex import latex
from promptrig.report.markdown import markdown
from promptrig.report.notes import common_notes
from promptrig.report.published import published
from promptrig.report.table import Table
from promptrig.tracking.mirror import LISTING_FORMAT

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(table: Table, inputs: Inputs, results: Path) -> Path:
    """Add the notes that all tables have, write the files, and return the one that lists them."""
    table.notes[:0] = common_notes(inputs)
    name, paper = table.target, published(table.target)
    cells = (
        (*key, *map(_field, (cell.value, cell.low, cell.high)), paper.get(key))
        for key, cell in table.cells.items()
    )
    texts = {
        f"tables/{name}.csv": _csv(("row", "column", "value", "low", "high", "paper"), cells),
        f"tables/{name}.md": markdown(table),
        f"tables/{name}.tex": latex(table),
    }
    for file, text in texts.items():
        write_text(results / file, text)
    figures = _write_figures(table.draw, results, name) if table.draw else []
    if table.metrics is not None:
        write_json(results / f"metrics/{name}.json", table.metrics)
    if table.plot is not None:
        points = ([_field(value) for value in point.values()] for point in table.plot)
        write_text(results / f"plots/{name}.csv", _csv(list(table.plot[0]), points))
    listing = {
        "format": LISTING_FORMAT,
        "target": name,
        "profile": inputs.profile,
        "runs": [run.key for run in inputs.runs],
        "files": [*texts, *figures],
    }
    write_json(path := results / f"tables/{name}.json", listing)
    return path


def _field(value: Any) -> Any:
    if isinstance(value, str):
        # A spreadsheet would run such text as a formula.
        return f"'{value}" if value.startswith(FORMULA_STARTS) else value
    return round(value, 6) if isinstance(value, float) else value


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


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
