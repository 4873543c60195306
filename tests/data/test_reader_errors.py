"""What cannot be read for certain is refused by file, place and cause."""

import datetime
import gzip
import io
import json
import lzma

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptrig.errors import UserError
from support.commands import read_pairs

TOP = "question,rewrite\na,b\n"
ROW = '{"question": "a", "rewrite": "b"}\n'


def workbook(*rows, sheets=1):
    book = openpyxl.Workbook()
    for sheet in [book.active, *(book.create_sheet() for _ in range(sheets - 1))]:
        for row in [("question", "rewrite"), *rows]:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def parquet(questions):
    return pd.DataFrame({"question": questions, "rewrite": "b"}).to_parquet()


def read(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_pairs(path, ["question"], "rewrite"))


FAULTS = {
    "empty.csv": (" \n", "is empty"),
    "header-only.csv": ("question,rewrite\n", "has no rows of data"),
    "no-targets.csv": ("question,rewrite\na,\n", "none has both a source and a target"),
    "misspelt.csv": ("Title\nquestoin,rewrite\na,b\n", "line 2 has no column .*mean `questoin`"),
    "twice.csv": ("Question,QUESTION,rewrite\na,b,c\n", "line 1 has 2 columns named `question`"),
    "long-row.csv": (TOP + '"x\ny",z\nc,d,e\n', "line 5 has 3 fields.*needs double quotes"),
    "short-row.csv": (TOP + "c\n", "line 3 has 1 field, and the header has 2"),
    "open-quote.csv": (TOP + '"c,d\ne,f\n', "line 3 opens a quote"),
    "inner-quote.csv": (TOP + '"Go," he said,d\n', "line 3 opens a quote"),
    "joined.csv": (TOP + "\ufeff" + TOP, "line 3 repeats the header"),
    "unsure.tsv": ('question\trewrite\na\tb\n"c"\td\n', "line 3 has a field in double quotes"),
    "split.tsv": ('question\trewrite\na\t"5""\n\tb"\n', "line 2 has a field in double quotes"),
    "zero-byte.csv": (TOP + "c\0,d\n", "line 3 holds a zero byte"),
    "cut.csv.gz": (gzip.compress(TOP.encode())[:-6], "truncated or corrupt gzip"),
    "a.csv.xz": (lzma.compress(TOP.encode()), "compressed with xz"),
    "old.xls": (b"\xd0\xcf\x11\xe0\xa1\xb1", "old or password-protected Excel"),
    "cut.jsonl": (ROW + ROW[:15], "line 2, column 14 is truncated or not valid JSON"),
    "object.jsonl": (ROW + ROW.replace('"a"', '{"en": "a"}'), "line 2: .*fields: question.en"),
    "tables.json": ('{"a": {"question": ["a"], "rewrite": ["b"]}, "b": {}}', "several keys: a, b"),
    "split.json": ('{"columns": ["question", "rewrite"], "data": [["a"]]}', "row 1 has 1 values"),
    "typo.json": ('{"questoin": {"0": "a"}, "rewrite": {"0": "b"}}', "columns: questoin, rewrite"),
    "half.jsonl": (ROW + ROW.replace('"a"', r'"\ud83d"'), "line 2: `question` holds a lone"),
    "key-twice.jsonl": (ROW + ROW.replace("{", '{"rewrite": 1, '), "line 2 has 2 columns named"),
    "no-key.jsonl": (ROW.replace("rewrite", "answer") * 2, "has no column `rewrite`"),
    "texts.json": ('["a"]', "item 1 must be a JSON object"),
    "deep.json": ("[" * 200_000, "line 1 is nested too deeply"),
    "splits.json": (f'{{"train": [{ROW}], "test": [{ROW}]}}', "several keys: train, test"),
    "uneven.json": ('{"question": ["a"], "rewrite": []}', "do not hold the same rows"),
    "cut.parquet": (parquet(["a"])[:-20], "truncated or corrupt Parquet"),
    "object.parquet": (parquet([{"en": "a"}]), "row 1: `question` holds an object"),
    "bytes.parquet": (parquet([[b"a"]]), "row 1: `question` holds bytes"),
    "no-rows.parquet": (parquet([]), "has no rows of data"),
    "cut.xlsx": (workbook(("a", "b"))[:-200], "truncated, corrupt"),
    "sheets.xlsx": (workbook(("a", "b"), sheets=2), "on several sheets"),
    "formula.xlsx": (workbook(("a", "=A2")), "row 2: `rewrite` is a formula with no stored"),
    "time.xlsx": (workbook(("a", datetime.time(1, 2))), "row 2: `rewrite`.*typed is lost"),
    "joined.xlsx": (workbook(("a", "b"), ("question", "rewrite")), "row 3 repeats the header"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_file_and_place(tmp_path, name):
    content, message = FAULTS[name]
    with pytest.raises(UserError, match=message) as refusal:
        read(tmp_path, name, content)
    assert str(refusal.value).startswith(str(tmp_path / name))
    assert "\n" not in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*a\.csv: No such file"):
        read_pairs(tmp_path / "a.csv", ["question"], "rewrite")


WITH_ROWS = {
    "a.csv": lambda count: "Title\nquestion,rewrite\n" + '"a\nb",c\n\n' * count,
    "a.tsv": lambda count: "question\trewrite\n" + '"a" b\tc\n' * count,
    "a.jsonl": lambda count: ROW.replace("}", ', "more": [{}, {}]}') * count,
    "a.json": lambda count: json.dumps([json.loads(ROW) | {"more": [{}, {}]}] * count),
    "a.parquet": lambda count: parquet(["a"] * count),
}


@pytest.mark.parametrize("name", WITH_ROWS)
def test_the_limit_on_rows_is_exact(tmp_path, monkeypatch, name):
    monkeypatch.setattr("promptrig.data.tables.MAX_ROWS", 5)
    assert len(read(tmp_path, name, WITH_ROWS[name](5))) == 5
    with pytest.raises(UserError, match="more than 5 rows, which is the limit"):
        read(tmp_path, name, WITH_ROWS[name](6))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as sparse:
        sparse.truncate(2**40)
    with pytest.raises(UserError, match="more than 1,073,741,824 bytes"):
        read_pairs(tmp_path / "a.csv", ["question"], "rewrite")


def test_the_limit_on_bytes_holds_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr("promptrig.data.text.MAX_BYTES", 50_000)
    text = "a" * 1000
    for name, content in {
        "a.csv.gz": gzip.compress((TOP + f"{text},b\n" * 100).encode()),
        "a.parquet": parquet([text] * 100),
        "a.xlsx": workbook(*[(f"{text}{number}", "b") for number in range(100)]),
    }.items():
        assert len(content) < 50_000
        with pytest.raises(UserError, match="more than 50,000 bytes, uncompressed"):
            read(tmp_path, name, content)


WHOLE = {
    "a.csv": (TOP + '"c ""é"",\nd",e\n').encode(),
    "a.tsv": b'question\trewrite\n"a ""b"""\tc\n',
    "a.json": f"[{ROW},{ROW}]".encode("utf-16"),
    "a.jsonl.gz": gzip.compress(ROW.encode() * 3, mtime=0),
    "a.parquet": parquet(["a", "c"]),
}


@settings(max_examples=300)
@given(st.sampled_from(sorted(WHOLE)), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_damage_never_ends_in_a_traceback(tmp_path_factory, name, place, noise, cut):
    at = int(place * len(WHOLE[name]))
    content = WHOLE[name][:at] + noise + (b"" if cut else WHOLE[name][at + len(noise) :])
    try:
        found = read(tmp_path_factory.getbasetemp(), name, content)
    except UserError as error:
        assert name in str(error)
    else:
        assert all(pair["source"].strip() and pair["target"].strip() for pair in found)
