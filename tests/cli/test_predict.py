"""`predict` on tables, and a user's texts and ids on their way to the predictions."""

import csv
import gzip
import io
import json
import unicodedata

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from promptrig.runs.folder import RunFolder
from support.commands import COLUMNS, assert_refused, scores, write_csv, write_jsonl

UNTUNED = ("--method", "untuned")


def table(result):
    assert result.code == 0, result.err
    return list(csv.reader(io.StringIO(result.out, newline=""), strict=True))


def test_a_table_gets_the_runs_own_predictions(train, command, project):
    train("--source", "g", "--method", "lora")
    saved = RunFolder.open(project / "run").predictions()
    rows = [(f"00{n}", *reversed(row["source"].split(" | "))) for n, row in enumerate(saved)]
    write_csv(project / "new.csv", [*rows, ("009", "", " ")], ("key", "G", "q"))
    predict = ("predict", "run", "--max-new-tokens", 8)
    result = command(*predict, "new.csv")
    assert table(result) == [
        ["key", "G", "q", "prediction"],
        *([*row, each["prediction"]] for row, each in zip(rows, saved, strict=True)),
        ["009", "", " ", ""],
    ]
    assert "1 row with an empty source" in result.err
    assert command(*predict, stdin=(project / "new.csv").read_bytes()).out == result.out


def test_text_stays_text_in_a_spreadsheet(train, command, project, echo):
    train(*UNTUNED)
    texts = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "-1", "+0.5e3", "a\rb", "a=b"]
    write_jsonl(project / "new.jsonl", [{"q": text, "=prediction": 1} for text in texts])
    safe = ["'=1+1", "'@SUM(A1)", "'-2+3", "'+cmd", *texts[4:]]
    assert table(command("predict", "run", "new.jsonl")) == [
        ["q", "'=prediction", "prediction"],
        *([text, "1", text] for text in safe),
    ]


def test_a_table_is_never_taken_for_lines_unasked(train, command, project, echo):
    train(*UNTUNED)
    write_csv(project / "new.csv", [("old", "why?")], ("prediction", "question"))
    assert_refused(command("predict", "run", "new.csv"), "no column `q`")
    assert table(command("predict", "run", "new.csv", "--source", "question")) == [
        ["prediction", "question", "prediction_2"],
        ["old", "why?", "why?"],
    ]
    assert command("predict", "run", "new.csv", "--lines").out == "prediction,question\nold,why?\n"
    assert_refused(command("predict", "run", "--source", "x", stdin=b"a\nb\n"), "no column `x`")
    assert command("predict", "run", stdin=b"a, b\nq\n=c\n").out == "a, b\nq\n=c\n"
    as_lines = command("predict", "run", "--lines", stdin=b'{"name": "Oslo"}\n')
    assert as_lines.out == '{"name": "Oslo"}\n'
    assert_refused(command("predict", "run", stdin=b"W\0ho?\nWhy?\n"), "zero byte")


@pytest.mark.parametrize(("column", "flags"), [("ID", ()), ("key", ("--id", "key"))])
def test_a_users_ids_reach_the_predictions_and_move_no_row(train, command, project, column, flags):
    train(*UNTUNED, "--out", "plain")
    rows = [(f"ask {i} now", f"say {i}", f"{i:03}") for i in range(40)]
    write_csv(project / "data.csv", rows, ("q", "a", column))
    train(*UNTUNED, *flags)
    plain, named = (RunFolder.open(project / name).predictions() for name in ("plain", "run"))
    assert [row["source"] for row in named] == [row["source"] for row in plain]
    assert [row["id"] for row in named] == [row["source"].split()[1].zfill(3) for row in named]
    assert command("compare", "plain", "run").code == 0


def test_only_an_id_that_was_asked_for_must_be_text(train, project):
    write_jsonl(project / "a.jsonl", [{"id": {"x": n}, "q": f"q{n}", "a": "a"} for n in range(9)])
    assert train(*UNTUNED, file="a.jsonl").code == 0
    assert_refused(train(*UNTUNED, "--id", "id", file="a.jsonl"), "id.x")
    assert_refused(train(*UNTUNED, "--id", "key"), "no column `key`")


# A file's own line ends become line feeds, and a zero byte is not text.
CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\r")
PIECES = [
    *'",;\t\n\\ |\ufeff\u2028\x85\u0301\u200f😀',
    "</s>",
    "<mask>",
    "NA",
    "007",
    "中文",
    "عربي",
]
TEXTS = st.text(CHARACTERS, max_size=12) | st.lists(st.sampled_from(PIECES), max_size=6).map(
    "".join
)


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(texts=st.lists(TEXTS, min_size=25, max_size=25), as_json=st.booleans())
def test_any_text_survives_from_a_file_to_the_predictions(
    train, command, project, echo, texts, as_json
):
    rows = [(f"{n}{text}.", f"{n}{text}.", f"{n}:{text}") for n, text in enumerate(texts)]
    path, header = project / ("test.jsonl" if as_json else "test.csv"), ("q", "a", "id")
    if as_json:
        write_jsonl(path, [dict(zip(header, row, strict=True)) for row in rows])
    else:
        write_csv(path, rows, header)
    result = train(*UNTUNED, "--test", path, "--metric", "accuracy", "--max-target-length", 64)
    assert scores(result)["accuracy"]["untuned"] == 100 and "cannot" not in result.err
    saved = RunFolder.open(project / "run").predictions()
    keys = ("source", "reference", "id", "prediction")
    expected = [[*row, row[0]] for row in rows]
    assert sorted([row[key] for key in keys] for row in saved) == sorted(expected)
    assert table(command("predict", "run", path))[1:] == expected


FRAME = pd.DataFrame(
    {
        "id": ["007", "008", "009"],
        "q": ['Où est-il, "le café"?', "NA", "two\nlines; or so"],
        "a": ["Où est le café?", "N/A", "two lines or so"],
    }
)
PLAIN = FRAME.to_csv(index=False)
SAVED = {
    "excel.csv": lambda path: path.write_text(PLAIN, "utf-8-sig", newline="\r\n"),
    "semicolons.csv": lambda path: FRAME.to_csv(path, sep=";", index=False, encoding="cp1252"),
    "unicode.txt": lambda path: FRAME.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "titled.csv": lambda path: path.write_text(f"My export\n\n{PLAIN},,\n\n", "utf-8"),
    "packed.csv.gz": lambda path: path.write_bytes(gzip.compress(PLAIN.encode())),
    "lines.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "columns.json": lambda path: FRAME.to_json(path),
    "split.json": lambda path: FRAME.to_json(path, orient="split"),
    "table.parquet": lambda path: FRAME.to_parquet(path),
    "book.xlsx": lambda path: FRAME.to_excel(path, index=False),
}


def test_a_file_saved_in_another_way_gives_the_same_results(train, command, project, echo):
    def results(name):
        saved = project / f"{name}.predictions"
        printed = (
            command("inspect", name, *COLUMNS),
            command("evaluate", "run", name, "--predictions", saved),
            command("predict", "run", name),
        )
        assert [each.code for each in printed] == [0, 0, 0], name
        return [each.out for each in printed], saved.read_text("utf-8")

    train(*UNTUNED)
    (project / "plain.csv").write_text(PLAIN, "utf-8")
    expected = results("plain.csv")
    assert json.loads(expected[1].partition("\n")[0])["id"] == "007"
    for name, save in SAVED.items():
        save(project / name)
        assert results(name) == expected, name
    (project / "mac.csv").write_text(unicodedata.normalize("NFD", PLAIN), "utf-8")
    assert results("mac.csv")[0][1] == expected[0][1]
    (project / "cut.csv").write_text(PLAIN.partition("lines;")[0], "utf-8")
    for arguments in (("evaluate", "run"), ("predict", "run"), ("inspect", *COLUMNS)):
        assert_refused(command(*arguments, "cut.csv"), "line 4 opens a quote")
