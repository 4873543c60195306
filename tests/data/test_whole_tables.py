"""A table with all its columns, and any text through any format."""

import csv
import datetime
import gzip
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptrig.data.readers import NotATable, decode_table, read_columns
from promptrig.errors import UserError

NAMES = ["id", "Question", "note"]


def delimited(rows, **dialect):
    csv.writer(stream := io.StringIO(), **dialect).writerows(rows)
    return stream.getvalue().encode()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for row in book.active.iter_rows():
        for cell in row:
            if cell.data_type == "f":
                cell.data_type = "s"
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def frame(rows):
    return pd.DataFrame(rows[1:], columns=rows[0])


WRITERS = {
    "a.csv": delimited,
    "a.csv.gz": lambda rows: gzip.compress(delimited(rows, delimiter=";")),
    "utf-16.csv": lambda rows: delimited(rows).decode().encode("utf-16"),
    "a.tsv": lambda rows: delimited(rows, delimiter="\t"),
    "a.jsonl": lambda rows: (
        frame(rows).to_json(orient="records", lines=True, force_ascii=False).encode()
    ),
    **{
        f"{orient}.json": lambda rows, orient=orient: frame(rows).to_json(orient=orient).encode()
        for orient in ("records", "columns", "index", "split")
    },
    "a.parquet": lambda rows: frame(rows).to_parquet(),
    "a.xlsx": workbook,
}
# Its doubled quotes show that those of a TSV file enclose fields.
FIRST = ["007", 'Say "no"', ""]
AWKWARD = [*" \t\n\"',;|\\=#{[\x0b\x1c\x85\u00a0\u2028\ufeff\u202e\u0301中😀", "NaN", "null", "1e5"]
# A zero byte is not text, and a text file's carriage returns are line ends.
TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), max_size=12) | st.lists(
    st.sampled_from(AWKWARD), max_size=6
).map("".join)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=20)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4))
def test_any_text_survives_each_format(tmp_path_factory, name, pairs):
    rows = [FIRST, *([str(number), *pair] for number, pair in enumerate(pairs))]
    if name == "a.xlsx":
        # XML cannot hold these.
        illegal = dict.fromkeys({*range(32), 0xFFFE, 0xFFFF} - {9, 10})
        rows = [[text.translate(illegal) for text in row] for row in rows]
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(WRITERS[name]([NAMES, *rows]))
    table = decode_table(path.read_bytes(), str(path), ["question"])
    assert (table.names, table.rows) == (NAMES, rows)
    assert table.fields == read_columns(path, ["question"]) == [{"question": r[1]} for r in rows]


def test_columns_that_no_model_reads_may_hold_anything():
    rows = [{"q": {"en": "a"}, "n": 1.5, "tags": ["é", "1"]}, {"q": {"en": "b"}, "ok": True}]
    for content in (json.dumps(rows).encode(), pd.DataFrame(rows).to_parquet()):
        table = decode_table(content, "Standard input", ["q.en"])
        assert table.fields == [{"q.en": "a"}, {"q.en": "b"}]
        assert table.names == ["q", "n", "tags", "ok"]
        assert table.rows == [
            ['{"en": "a"}', "1.5", '["é", "1"]', ""],
            ['{"en": "b"}', "", "", "true"],
        ]
    sheet = workbook([["Title"], ["q", "when"], ["a", datetime.time(1, 2), "unnamed"], ["b"]])
    table = decode_table(sheet, "a.xlsx", ["q"])
    assert table.names == ["q", "when", ""]
    assert table.rows == [["a", "01:02:00", "unnamed"], ["b", "", ""]]


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_the_row_labels_of_pandas_are_kept(orient):
    content = pd.DataFrame({"q": ["a", "b"]}, index=["007", "x"]).to_json(orient=orient).encode()
    table = decode_table(content, "a.json", ["q", "index"])
    assert (table.names, table.rows) == (["index", "q"], [["007", "a"], ["x", "b"]])


@pytest.mark.parametrize(
    ("name", "lines", "looks_like_table"),
    [
        ("a.txt", ['"Who, then?', "", "question", "Why?"], False),
        ("Standard input", [], False),
        ("Standard input", ['{"a": 1}', '{"a": 2}'], True),
        ("a.csv", ["id,query", "1,Who?"], True),
    ],
)
def test_a_file_without_the_columns_comes_back_as_lines(name, lines, looks_like_table):
    with pytest.raises(NotATable, match=r"no column `question`|is empty") as refusal:
        decode_table("".join(f"{line}\n" for line in lines).encode(), name, ["question"])
    assert (refusal.value.lines, refusal.value.looks_like_table) == (lines, looks_like_table)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,question\n1,a,b\n", "line 2 has 3 fields"),
        (b'{"question": "a", "id": 1, "id": 2}', "2 columns named `id`"),
        (frame([["id"], ["1"]]).to_parquet(), "no column `question`"),
    ],
    ids=["long row", "repeated key", "parquet"],
)
def test_a_bad_table_is_never_taken_for_lines(content, message):
    with pytest.raises(UserError, match=message) as refusal:
        decode_table(content, "Standard input", ["question"])
    assert not isinstance(refusal.value, NotATable)
