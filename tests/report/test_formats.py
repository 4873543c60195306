"""Users' text stays text in each format."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from promptrig.report.inputs import Inputs
from promptrig.report.page import Provenance
from promptrig.report.render import latex, markdown
from promptrig.report.table import Cell, Sheet, Table, prose
from promptrig.report.writing import write_table
from support.checkout import read_cells, shell
from support.requirements import require_programs

HOSTILE = ["[x] 100% & $5 #1", r"*a* \input{b} ~c^d", "<b>e</b> | f_g _h_", "![i](j) `k` --l"]


def table_of(texts):
    grid = prose(["Text", "Again"], [[text, text] for text in texts])
    return Sheet("mine", texts[0], [grid], list(texts))


@given(st.text("ab1_*`[]()<>|&;#!\\~$-+. ", min_size=1).map(str.strip).filter(bool))
def test_markdown_shows_any_text_as_it_is(text):
    page = MarkdownIt().enable(["table", "strikethrough"]).render(markdown(table_of([text])))
    shown = re.findall(r"<(?:td|li|h2)>([^<]*)</", page)
    assert list(map(html.unescape, shown)) == [text] * 4


def test_a_line_break_does_not_end_a_row():
    assert "| a b  | a b   |" in markdown(table_of(["a\nb"]))


@pytest.mark.slow
def test_latex_shows_text_as_it_is(tmp_path):
    require_programs("pdflatex", "pdftotext")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{preamble}\n{latex(table_of(HOSTILE))}\\end{{document}}")
    page = shell(tmp_path, "pdflatex -halt-on-error a.tex >/dev/null </dev/null; pdftotext a.pdf -")
    for part in ("[x] 100% & $5 #1", r"*a* \input{b}", "<b>e</b> | f", "![i](j)", "--l"):
        assert part in page


def test_a_spreadsheet_gets_no_formula_and_numbers_stay_numbers(tmp_path):
    cells = {("a", "text"): Cell("=1+1"), ("a", "number"): Cell(-1.5), ("a", "none"): Cell(None)}
    write_table(Table("mine", "Mine", cells=cells), Inputs("mine", "own"), Provenance(), tmp_path)
    lines = read_cells(tmp_path / "tables/mine.csv").values()
    assert [line["value"] for line in lines] == ["'=1+1", "-1.5", ""]
