"""One table, saved in every way that people save it, must read as the same texts."""

import codecs
import csv
import gzip
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptrig.data.readers import read_columns
from promptrig.errors import UserError
from support.commands import read_pairs

HEADER = ["question", "note", "rewrite"]
ROWS = [
    ["Where was she born?", "", "Where was Zoë Müller born?"],
    ['He said "no", didn\'t he?', "a;b|c", '"No"; or\tnot, for 5 €?'],
    ["NA", "x", "007"],
    ["1e5", "x", "null"],
    ["Two\nlines\n\nand a gap", "x", "  spaces stay  "],
    ["# no comment", "x", "TRUE"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
PAIRS = [{"source": question, "target": rewrite} for question, _, rewrite in ROWS]


def delimited(rows=(HEADER, *ROWS), **dialect):
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n", **dialect).writerows(rows)
    return stream.getvalue()


def workbook(rows=(HEADER, *ROWS), *, after_notes=False):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("data") if after_notes else book.active
    for row in rows:
        sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def json_lines(records=RECORDS):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def pairs(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_pairs(path, ["question"], "rewrite"))


TEXT_FORMS = {
    "a.csv": delimited(),
    "semicolons.csv": delimited(delimiter=";"),
    "pipes.txt": delimited(delimiter="|"),
    "a.tsv": delimited(delimiter="\t"),
    "tabs.csv": delimited(delimiter="\t"),
    "all-quoted.tsv": delimited(delimiter="\t", quoting=csv.QUOTE_ALL),
    "a.json": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "a.jsonl": json_lines(),
    "lines.json": json_lines(),
    "no-suffix": json_lines(),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
    **{f"{o}.json": pd.DataFrame(RECORDS).to_json(orient=o) for o in ("index", "split", "table")},
    "grid.json": json.dumps([HEADER, *ROWS]),
    "lists.json": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
}
SAVINGS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "blank lines around": lambda text: f"\n{text}\n \n\n".encode(),
    "utf-16-be with a mark": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    **{
        encoding: lambda text, encoding=encoding: text.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-32", "cp1252")
    },
}
LOOSE_HEADER = [" QUESTION", "Note ", "\u00a0Rewrite "]
LAYOUTS = {
    "clean": [HEADER, *ROWS],
    "loose names": [LOOSE_HEADER, *ROWS],
    "title": [['The "question" survey, 2024'], [], HEADER, *ROWS],
    "empty rows": [HEADER, [], *ROWS[:2], ["", "", ""], *ROWS[2:], ["", " ", ""]],
    "reversed": [row[::-1] for row in (HEADER, *ROWS)],
    "empty columns": [["", *row, ""] for row in (HEADER, *ROWS)],
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_text_format_reads_the_same_however_it_is_saved(tmp_path, saving):
    for name, text in TEXT_FORMS.items():
        assert pairs(tmp_path, name, SAVINGS[saving](text)) == PAIRS, name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_the_same(tmp_path, layout):
    rows = LAYOUTS[layout]
    for separator in ",;\t|":
        assert pairs(tmp_path, "a.csv", delimited(rows, delimiter=separator)) == PAIRS, separator
    assert pairs(tmp_path, "a.XLSX", workbook(rows)) == PAIRS


def test_binary_formats_read_the_same_gzipped_or_not(tmp_path):
    parquet = pd.DataFrame(ROWS, columns=LOOSE_HEADER).to_parquet()
    for name, content in {"a.parquet": parquet, "a.xlsx": workbook(after_notes=True)}.items():
        assert pairs(tmp_path, name, content) == PAIRS
        assert pairs(tmp_path, f"{name}.gz", gzip.compress(content)) == PAIRS


@pytest.mark.parametrize(
    "text",
    [
        'question, rewrite\nWho?, "Who, then?"\nWhy?, Why not?\n',
        'question, rewrite\nWho?,"Who, then?"\nWhy?, Why not?\n',
        "question | rewrite\nWho?     | Who, then?\nWhy?     | Why not?\n",
        "| question | rewrite |\n|---|:---|\n| Who? | Who, then? |\n| Why? | Why not? |\n",
        "sep=;\nquestion;rewrite\nWho?;Who, then?\nWhy?;Why not?\n",
        "question;rewrite\nWho?;Who, then?;\nWhy?;Why not?;\n",
    ],
)
def test_tables_typed_by_hand(tmp_path, text):
    assert pairs(tmp_path, "a.csv", text) == [
        {"source": "Who?", "target": "Who, then?"},
        {"source": "Why?", "target": "Why not?"},
    ]


def test_a_space_in_the_rows_alone_is_text(tmp_path):
    assert pairs(tmp_path, "a.csv", "question,rewrite\na, b\n") == [{"source": "a", "target": " b"}]


def test_a_very_long_field_is_whole(tmp_path):
    long = 'A "long", long line.\n' * 50_000
    rows = [HEADER, [long, "", "short"]]
    for separator in ",\t":
        found = pairs(tmp_path, "a.csv", delimited(rows, delimiter=separator))
        assert found == [{"source": long, "target": "short"}]


def test_json_numbers_keep_their_spelling(tmp_path):
    text = '{"question": 1e5, "rewrite": 1.50}\n{"Question": 12345678901234567890, "rewrite": true}'
    assert pairs(tmp_path, "a.jsonl", text) == [
        {"source": "1e5", "target": "1.50"},
        {"source": "12345678901234567890", "target": "true"},
    ]


def test_a_workbook_number_reads_as_the_cell_shows_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["shown"])
    for value, shape in [(7, "000"), (1.5, "0.00"), (12, "General"), (0.1 + 0.2, "General")]:
        book.active.append([value])
        book.active.cell(book.active.max_row, 1).number_format = shape
    book.save(tmp_path / "a.xlsx")
    rows = read_columns(tmp_path / "a.xlsx", ["shown"])
    assert [row["shown"] for row in rows] == ["007", "1.50", "12", "0.3"]


def test_missing_values_are_counted_in_every_format(tmp_path, capsys):
    table = pd.DataFrame({"question": ["a", None, "c", " "], "rewrite": [1, 2, None, 4]})
    table = table.astype({"rewrite": "Int64"})
    table.to_excel(sheet := io.BytesIO(), index=False)
    for name, content in {
        "a.csv": table.to_csv(index=False),
        "a.jsonl": table.to_json(orient="records", lines=True),
        "a.parquet": table.to_parquet(),
        "a.xlsx": sheet.getvalue(),
    }.items():
        assert pairs(tmp_path, name, content) == [{"source": "a", "target": "1"}]
        assert "left out 3 rows with an empty source or target" in capsys.readouterr().err


def test_several_source_columns_are_joined_in_the_order_given(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c\n1,2,x\n,2,y\n1,,z\n")
    sources = [pair["source"] for pair in read_pairs(tmp_path / "a.csv", ["b", "a"], "c")]
    assert sources == ["2 | 1", "2", " | 1"]


def tables(alphabet):
    field = st.text(alphabet, min_size=1, max_size=6).filter(str.strip)
    return st.lists(st.tuples(field, field), min_size=1, max_size=4)


@settings(max_examples=400)
@given(tables('ab ,;|\t\n"é-'), st.sampled_from(",;|\t"), st.sampled_from([csv.QUOTE_ALL, 0]))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, quoting):
    text = delimited([("question", "rewrite"), *rows], delimiter=separator, quoting=quoting)
    try:
        found = pairs(tmp_path_factory.getbasetemp(), "a.csv", text)
    except UserError as error:
        assert separator == "\t"
        assert "whether they belong to the text" in str(error)
    else:
        assert [(pair["source"], pair["target"]) for pair in found] == rows


def test_quotes_in_a_tsv_written_by_a_script_are_text(tmp_path):
    rows = [('"Stop," he said.', 'He said "stop"'), ('"Unclosed', "b"), ('"Whole"', "c")]
    text = "".join("\t".join(row) + "\n" for row in [("question", "rewrite"), *rows])
    assert [tuple(pair.values()) for pair in pairs(tmp_path, "a.tsv", text)] == rows


def test_real_mrpc_keeps_its_rows_and_its_quotes(real_data):
    for name in ("train.tsv", "dev.tsv", "msr_paraphrase_test.txt"):
        path = real_data / "mrpc" / name
        lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")[1:]
        found = [pair["source"] for pair in read_pairs(path, ["#1 string"], "quality")]
        assert found == [line.split("\t")[3] for line in lines]
