"""A table as a LaTeX float. It needs the packages booktabs and graphicx."""

import re

from promptrig.report.markdown import one_line
from promptrig.report.sheet import Grid, Sheet, Text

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
LONGEST_HEADING = 10
# A float cannot break across pages, and its notes need the rest of one.
FIT_HEIGHT = r"\resizebox*{!}{\ifdim\totalheight>.75\textheight.75\textheight\else\totalheight\fi}"


def latex(sheet: Sheet) -> str:
    lines = [
        "% Needs booktabs and graphicx.",
        r"\begin{table*}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
    ]
    lines.append(FIT_HEIGHT + r"{\parbox{.99\linewidth}{\centering")
    if sheet.has_figure:
        lines.append(rf"\includegraphics[width=0.8\linewidth]{{../figures/{sheet.target}.png}}\par")
    for grid in sheet.grids:
        lines += [rf"\par\medskip {escape(grid.title)}\par\smallskip"] * bool(grid.title)
        lines += _grid(grid)
    lines.append("}}")
    # LaTeX numbers its floats itself.
    title = PAPER_NUMBER.sub(
        lambda found: f"{found[2].upper()}{found[3]} (the paper's {found[1]})", sheet.title
    )
    notes = " ".join(map(escape, [*sheet.warnings, *sheet.notes]))
    lines += [rf"\caption{{{escape(title)}.}}", rf"\label{{tab:{sheet.target}}}"]
    lines += [rf"\smallskip\parbox{{\linewidth}}{{\scriptsize {notes}}}", r"\end{table*}"]
    return "\n".join(lines) + "\n"


def escape(text: str) -> str:
    return one_line(text).translate(ESCAPES).replace("--", "-{}-")


def _grid(grid: Grid) -> list[str]:
    headings = [_heading(text, i >= grid.labels) for i, text in enumerate(grid.header)]
    header, *body = (
        " & ".join(row) + r" \\" for row in (headings, *(map(_entry, row) for row in grid.rows))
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
    columns = zip([*map(Text, grid.header)], *grid.rows, strict=True)
    longest = (max(len(entry.text) for entry in column) for column in columns)
    return "".join(f"p{{{min(max(n, NARROWEST), WIDEST) / 2}em}}" for n in longest)


def _heading(text: str, over_numbers: bool) -> str:
    """A long heading takes two lines, or it would widen its column and shrink the whole table."""
    if not over_numbers or len(text) <= LONGEST_HEADING or " " not in text:
        return escape(text)
    lines = r"\\{}".join(map(escape, text.split(" ", 1)))
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{lines}\end{{tabular}}"


def _entry(entry: Text) -> str:
    text = rf"\textbf{{{escape(entry.text)}}}" if entry.bold else escape(entry.text)
    text = rf"\underline{{{text}}}" if entry.underline else text
    if entry.interval:
        low, high = entry.interval
        text = rf"{text}$\,_{{{low}}}^{{{high}}}$"
    return rf"{text}\textsuperscript{{{entry.marks}}}" if entry.marks else text
