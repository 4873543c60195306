"""Lists, fields inside objects, and chats."""

import json

import datasets
import pandas as pd
import pytest

from promptrig.cli.main import main
from promptrig.data.arrow_tables import hub_rows
from promptrig.data.fields import parts
from promptrig.data.readers import read_columns
from promptrig.errors import UserError

TALKS = [
    {"History": ["Lighthouses", "Who built one?"], "Question": "When?", "Rewrite": "Built when?"},
    {"History": ["Tides"], "Question": "What causes them?", "Rewrite": "What causes tides?"},
    {"History": [], "Question": "Why?", "Rewrite": "Why?"},
]
TRANSLATIONS = [
    {"translation": {"en": "The door is red.", "de": "Die Tür ist rot."}},
    {"translation": {"en": "I have a boat.", "de": "Ich habe ein Boot."}},
]
QUESTION = {"question": "What is red?", "answers": {"text": ["The door", "A | B"], "start": [0, 9]}}
TURNS = [("system", "Be brief."), ("user", "A tree?"), ("assistant", "Oak."), ("user", "More?")]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def chat(*turns):
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


def saved(folder, *rows):
    """The rows in each format that can nest."""
    table = pd.DataFrame(list(rows))
    (folder / "a.jsonl").write_bytes(lines(*rows))
    table.to_parquet(folder / "a.parquet")
    for orient in ("records", "columns", "index", "split", "table"):
        table.to_json(folder / f"{orient}.json", orient=orient)
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "flags", "expected"),
    [
        (
            "talks.json",
            json.dumps(TALKS).encode(),
            "--source Question --source History --target Rewrite",
            [
                ("When? | Lighthouses | Who built one?", "Built when?"),
                ("What causes them? | Tides", "What causes tides?"),
                ("Why?", "Why?"),
            ],
        ),
        (
            "translation.jsonl",
            lines(*TRANSLATIONS),
            "--source translation.en --target translation.de",
            [("The door is red.", "Die Tür ist rot."), ("I have a boat.", "Ich habe ein Boot.")],
        ),
        (
            "czech.csv",
            "text,answer\nPřijdu večer,Děkuji\n".encode("cp1250"),
            "--source text --target answer --encoding cp1250",
            [("Přijdu večer", "Děkuji")],
        ),
    ],
)
def test_inspect_shows_what_training_gets(tmp_path, capsys, name, content, flags, expected):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit):
        main(["inspect", str(tmp_path / name), *flags.split()])
    shown = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(row["source"], row["target"]) for row in shown] == expected


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            TRANSLATIONS[0],
            {"Translation.EN": "The door is red.", "translation.de": "Die Tür ist rot."},
        ),
        (QUESTION, {"answers.text": "The door | A | B", "answers.start.-1": "9"}),
        ({"id": 1, "a": [{"b": "x"}, {"b": "y"}]}, {"id": "1", "a.b": "x | y", "a.0.b": "x"}),
        ({"a.b": "own", "a": {"b": "inner", "c.d": "deep"}}, {"a.b": "own", "a.c.d": "deep"}),
        ({"id": 1, "a": [["q", "r"], [None, "s"], [""]]}, {"id": "1", "a": "q | r |  | s"}),
        (
            chat(*TURNS, ("assistant", "Elm.")),
            {
                "messages.prompt": "Be brief. | A tree? | Oak. | More?",
                "messages.assistant": "Elm.",
                "messages.user": "A tree? | More?",
                "messages.1.content": "A tree?",
            },
        ),
        (chat(*TURNS[1:]), {"messages.prompt": "A tree? | Oak. | More?", "messages.assistant": ""}),
        (chat(*TURNS[1:3]), {"messages": "A tree? | Oak."}),
        (chat(("user", [{"type": "text", "text": "Hi"}])), {"messages.prompt": "Hi"}),
        (
            {"talk": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]},
            {"talk.user": "Hi", "talk.assistant": "Hello"},
        ),
    ],
)
def test_nested_values_read_alike_in_every_format(tmp_path, row, expected, copies):
    for path in saved(tmp_path, *[row] * copies):
        assert read_columns(path, list(expected)) == [expected] * copies, path.name


def test_a_list_keeps_its_separate_texts(tmp_path):
    for path in saved(tmp_path, QUESTION, {"question": "x | y", "answers": {"text": ["", "z"]}}):
        rows = read_columns(path, ["question", "answers.text"])
        assert [parts(row["answers.text"]) for row in rows] == [("The door", "A | B"), ("z",)]
        assert parts(rows[1]["question"]) == ("x | y",)


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        (TRANSLATIONS[0], ["translation.eng"], "Did you mean `translation.en`"),
        (QUESTION, ["question", "answers"], "Name one of its fields: answers.text, answers.start"),
        (chat(*TURNS), ["messages", "messages"], "Use `messages.prompt` as the source"),
        (chat(*TURNS), ["messages", "messages.assistant"], "is a whole chat, with its reply"),
        (chat(*TURNS), ["text"], "Its columns: .*messages"),
        (chat(("user", [{"type": "image"}])), ["messages.prompt"], "a part that is not text"),
    ],
)
def test_what_is_no_text_is_refused_with_the_way_to_read_it(tmp_path, row, columns, message):
    for path in saved(tmp_path, row, row):
        with pytest.raises(UserError, match=message):
            read_columns(path, columns)


def test_pandas_rows_without_names_have_numbered_columns(tmp_path):
    pd.DataFrame([["a", "b"], ["c", "d"]]).to_json(tmp_path / "a.json", orient="values")
    assert read_columns(tmp_path / "a.json", ["1"]) == [{"1": "b"}, {"1": "d"}]


def test_a_hub_data_set_gives_fields_and_the_names_of_classes():
    label = datasets.ClassLabel(names=["bad", "good"])
    features = {"translation": datasets.Translation(["de", "en"]), "one": label}
    features |= {"tags": datasets.List(label), "inner": {"label": label}}
    row = TRANSLATIONS[0] | {"one": -1, "tags": [1, 0], "inner": {"label": 1}}
    dataset = datasets.Dataset.from_list([row], datasets.Features(features))
    (found,) = hub_rows(dataset, ["translation.de", "one", "tags", "inner.label"], "hub")
    assert list(found.values()) == ["Die Tür ist rot.", "", "good | bad", "good"]
    assert parts(found["tags"]) == ("good", "bad")
