"""Every row that `predict` reads gives one row, with its cells as they were."""

import datetime
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from promptrig import load_run
from promptrig.files import read_jsonl
from support.commands import assert_refused, write_csv


@pytest.fixture
def predict(train, command, echo):
    train("--method", "untuned")
    return lambda *arguments, **options: command("predict", "run", *arguments, **options)


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("text", ["id,body\n1,a\n2,b\n3,q\n4,d\n", "body\nhello\nq\nbye\n"])
def test_no_row_is_skipped_to_find_a_header(predict, project, text):
    (project / "new.csv").write_text(text)
    workbook(project / "new.xlsx", [line.split(",") for line in text.splitlines()])
    for name in ("new.csv", "new.xlsx"):
        assert_refused(predict(name), "no column `q`")


@pytest.mark.parametrize(
    "text",
    [
        *("id,body\n1,a\n2,b\n", "Row id;How was it?\n1;a, b\n", ",body\n0,a\n", "#|2024\n1|a\n"),
        *("id, body\n1, a\n", "My export\nid,body\n1,a\n", '{"body": "a"}\n'),
    ],
)
def test_a_piped_table_without_the_column_is_refused(predict, text):
    assert_refused(predict(stdin=text.encode()), "no column `q`")


@pytest.mark.parametrize("text", ["Yes, please\nNo, thanks\n", "1,000 came\n2,000 left\n"])
def test_lines_with_commas_stay_lines(predict, text):
    assert predict(stdin=text.encode()).out == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("two.csv", "n,q\n1,a\n,\n3,c\n,\n"),
        ("one.csv", "q\na\n\nc\n\n"),
        ("rows.jsonl", '{"q": "a"}\n{}\n{"q": "c"}\n'),
    ],
)
def test_an_empty_row_keeps_its_place(predict, project, name, text):
    (project / name).write_text(text)
    assert predict(name, "--out", "out.jsonl").code == 0
    assert [row["prediction"] for row in read_jsonl(project / "out.jsonl")] == ["a", "", "c"]


def test_a_spreadsheet_s_cells_keep_their_values_and_formats(predict, project):
    row = ["=a", 0.5, 1234.5, datetime.datetime(2024, 3, 1), "+44 20 7946", True, None]
    formats = ["General", "0%", '"$"#,##0.00', "dd/mm/yyyy", "@", "General", "General"]
    book = workbook(project / "in.xlsx", [["q", *"bcdefg"], row, [], ["z"]])
    for cell, number_format in zip(book.active[2], formats, strict=True):
        cell.number_format = number_format
    book.active["A2"].data_type = "s"
    book.save(project / "in.xlsx")
    assert predict("in.xlsx", "--out", "out.xlsx").code == 0
    sheet = openpyxl.load_workbook(project / "out.xlsx").active
    assert [cell.value for cell in sheet[2]] == [*row, "=a"]
    assert [cell.number_format for cell in sheet[2]][:7] == formats
    assert (sheet["A2"].data_type, sheet["H2"].data_type, sheet["H4"].value) == ("s", "s", "z")
    assert "3 cells got an apostrophe" in predict("in.xlsx").err


def test_json_and_parquet_keep_their_types(predict, project):
    line = '{"q": "-a", "n": 1.50, "id": 12345678901234567890, "tags": ["x", {"y": null}]'
    (project / "in.jsonl").write_text(f'{line}}}\n{{"q": "b"}}\n')
    predict("in.jsonl", "--out", "out.jsonl")
    expected = f'{line}, "prediction": "-a"}}\n{{"q": "b", "prediction": "b"}}\n'
    assert (project / "out.jsonl").read_text() == expected
    (project / "odd.jsonl").write_text('{"q": "a", "x": {}, "y": 1}\n{"q": "b", "y": "z"}\n')
    predict("odd.jsonl", "--out", "odd.parquet")
    odd = pq.read_table(project / "odd.parquet").to_pydict()
    assert (odd["x"], odd["y"]) == (["{}", None], ["1", "z"])
    columns = {"q": ["a"], "n": pa.array([3], pa.int8()), "day": [datetime.date(2024, 3, 1)]}
    pq.write_table(table := pa.table(columns), project / "in.parquet")
    predict("in.parquet", "--out", "out.parquet")
    assert pq.read_table(project / "out.parquet") == table.append_column("prediction", [["a"]])


READERS = {
    "csv": lambda path: pd.read_csv(path, dtype=str),
    "jsonl": lambda path: pd.DataFrame(map(json.loads, path.read_text().splitlines())),
    "parquet": pd.read_parquet,
    "xlsx": lambda path: pd.read_excel(path, dtype=object),
}


def test_any_format_gives_any_other(predict, project):
    write_csv(project / "in.csv", [("007", "two\nlines"), ("008", "é")], ("id", "q"))
    expected = [["007", "two\nlines", "two\nlines"], ["008", "é", "é"]]
    for first in READERS:
        assert predict("in.csv", "--out", f"first.{first}").code == 0
        for second, read in READERS.items():
            assert predict(f"first.{first}", "--out", name := f"{first}.{second}").code == 0
            assert read(project / name).to_numpy().tolist() == [[*r, r[1]] for r in expected], name


def test_what_cannot_be_read_or_written_is_refused(predict, project):
    (project / "empty.xlsx").touch()
    assert_refused(predict("empty.xlsx"), "is empty")
    before = (project / "data.csv").read_bytes()
    assert_refused(predict("data.csv", "--out", "data.csv"), "exists already")
    assert_refused(predict("data.csv", "--out", "out.txt"), "must end in")
    write_csv(project / "long.csv", [("a", "x" * 40_000)], ("q", "b"))
    assert_refused(predict("long.csv", "--out", "out.xlsx"), "32,767 characters")
    assert (project / "data.csv").read_bytes() == before and not list(project.glob("out.*"))


def test_an_output_goes_on_to_its_end_token(train, command, project, monkeypatch):
    def copy(_, sources, decoding):
        return [each.tolist()[: decoding.max_new_tokens] for each in sources]

    monkeypatch.setattr("promptrig.runs.model.generate", copy)
    train("--method", "untuned")
    texts = ["a", "far more than eight tokens", "", "so is this one too"]
    lines = "".join(f"{text}\n" for text in texts).encode()
    whole = command("predict", "run", stdin=lines)
    assert whole.out.splitlines() == texts and "cut off" not in whole.err
    assert load_run(project / "run").generate(texts[1:2]) == texts[1:2]
    short = command("predict", "run", "--max-new-tokens", 8, stdin=lines)
    assert "2 of 4 outputs are cut off before their end, in rows 2, 4" in short.err
