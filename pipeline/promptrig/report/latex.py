"""A table as a LaTeX float. It needs the packages booktabs and graphicx."""

import re

from promptrig.report.markdown import one_line
from promptrig.report.table import Entry, Grid, Table, plain

ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as part of the line break before it.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\N{RATIO}": ":",
        "\N{PROPORTION}": "::",
        "\N{PLUS-MINUS SIGN}": r"$\pm$",
        "\N{REPLACEMENT CHARACTER}": "?",
    }
)
PAPER_NUMBER = re.compile(r"^((?:Table|Figure) \d+): (.)(.*)")
# A column of prose gets room for its longest text, within these bounds.
NARROWEST, WIDEST = 8, 28


def latex(table: Table) -> str:
    lines = ["% Needs booktabs and graphicx.", r"\begin{table*}", r"\centering\small"]
    if table.draw:
        lines.append(rf"\includegraphics[width=0.8\linewidth]{{../figures/{table.target}.png}}\par")
    for grid in table.grids:
        lines += [rf"\par\medskip {escape(grid.title)}\par\smallskip"] * bool(grid.title)
        lines += _grid(grid)
    # LaTeX numbers its floats itself.
    title = PAPER_NUMBER.sub(
        lambda found: f"{found[2].upper()}{found[3]} (the paper's {found[1]})", table.title
    )
    caption = " ".join(map(escape, [f"{title}.", *table.notes]))
    lines += [rf"\caption{{{caption}}}", rf"\label{{tab:{table.target}}}", r"\end{table*}"]
    return "\n".join(lines) + "\n"


def escape(text: str) -> str:
    return one_line(text).translate(ESCAPES).replace("--", "-{}-")


def _grid(grid: Grid) -> list[str]:
    header, *body = (
        " & ".join(map(_entry, row)) + r" \\" for row in ([*map(plain, grid.header)], *grid.rows)
    )
    return [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{_columns(grid)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}\par",
    ]


def _columns(grid: Grid) -> str:
    if not grid.prose:
        return "l" * grid.labels + "r" * (len(grid.header) - grid.labels)
    columns = zip([*map(plain, grid.header)], *grid.rows, strict=True)
    longest = (max(len(part.text) for entry in column for part in entry) for column in columns)
    return "".join(f"p{{{min(max(n, NARROWEST), WIDEST) / 2}em}}" for n in longest)


def _entry(entry: Entry) -> str:
    parts = []
    for part in entry:
        text = rf"\textbf{{{escape(part.text)}}}" if part.bold else escape(part.text)
        parts.append(rf"\underline{{{text}}}" if part.underline else text)
    return ", ".join(parts)
