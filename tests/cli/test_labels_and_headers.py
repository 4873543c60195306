"""Class names from Parquet, several labels for a row, and tables without a header."""

import json
import random

import openpyxl
import pandas
import pytest
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from promptrig import load_run
from promptrig.data.label_sets import LabelSet, join_labels
from promptrig.evaluation.metrics import score_examples
from promptrig.files import read_json, read_jsonl
from support.chats import said, save_llama, tokenizer_of, turns
from support.commands import COLUMNS, assert_refused, scores, write_jsonl

NUMBERED = ("--source", "0", "--target", "1")
PAIRS = [(f"The gate, no. {n}, is open.", f"Tor {n}") for n in range(12)]
PLACES = ("roof", "door", "pipe", "wall")


def printed(result):
    assert result.code == 0, result.err
    return [tuple(json.loads(line).values()) for line in result.out.splitlines()]


def test_parquet_s_class_numbers_become_their_names(command, project):
    from datasets import ClassLabel, Dataset, Features, List, Value

    names = ClassLabel(names=["fruit", "tool", "bird"])
    features = Features({"q": Value("string"), "a": names, "tags": List(names)})
    columns = {"q": ["pear", "owl", "secret"], "a": [0, 2, -1], "tags": [[0, 1], [2], [1]]}
    Dataset.from_dict(columns, features).to_parquet(project / "a.parquet")
    assert printed(command("inspect", "a.parquet", *COLUMNS)) == [
        ("pear", "fruit"),
        ("owl", "bird"),
    ]
    done = command("inspect", "a.parquet", "--source", "tags", "--target", "q")
    assert printed(done)[0] == ("fruit | tool", "pear")


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "semicolons.csv", "a.xlsx"])
def test_a_table_without_a_header_keeps_its_first_row(name, command, project):
    rows = [*PAIRS, ("0", "1")]
    if name == "a.xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(project / name)
    else:
        line = {"a.tsv": "{}\t{}\n", "a.csv": '"{}",{}\r\n', "semicolons.csv": "{};{}\n"}[name]
        (project / name).write_text("".join(line.format(*row) for row in rows))
    assert printed(command("inspect", name, *NUMBERED, "--no-header")) == rows


def test_a_run_remembers_that_its_table_has_no_header(command, train, project):
    (project / "a.tsv").write_text("".join("\t".join(row) + "\n" for row in PAIRS))
    assert_refused(command("inspect", "a.tsv", *NUMBERED), "--no-header")
    assert train("--no-header", "--method", "untuned", file="a.tsv", columns=NUMBERED).code == 0
    header, *rows = command("predict", "run", "a.tsv", "--max-new-tokens", 2).out.split("The gate")
    assert header.startswith("0,1,prediction") and len(rows) == len(PAIRS)
    assert "Scores on 12 test rows" in command("evaluate", "run", "a.tsv").err


@pytest.mark.parametrize("seed", range(5))
def test_several_labels_are_scored_as_scikit_learn_does(seed):
    rng = random.Random(seed)
    wanted, given = ([rng.sample(PLACES, rng.randrange(4)) for _ in range(30)] for _ in range(2))
    references = [LabelSet(join_labels(each)) for each in wanted]
    found = score_examples("f1", references, list(map(join_labels, given)))
    binary = MultiLabelBinarizer().fit(wanted).transform
    expected = f1_score(binary(wanted), binary(given), average="macro")
    assert found["f1"].value == pytest.approx(100 * expected)
    assert sum(found["f1"].by_example) / 30 == pytest.approx(100 * expected)
    assert found["accuracy"].value == pytest.approx(
        100 * accuracy_score(binary(wanted), binary(given))
    )


def test_a_list_of_labels_is_taught_and_scored_whole(command, train, project):
    def rows(*states):
        return [{"q": f"The {at} is {s}.", "a": ["repair", at]} for s in states for at in PLACES]

    write_jsonl(project / "a.jsonl", [*rows("loose", "damp", "old"), {"q": "Fine.", "a": []}])
    write_jsonl(project / "test.jsonl", rows("broken"))
    assert printed(command("inspect", "test.jsonl", *COLUMNS))[0][1:] == ("repair | roof",)
    assert printed(command("inspect", "a.jsonl", *COLUMNS))[-1] == ("Fine.", "(none)")
    done = train("--test", "test.jsonl", "--method", "untuned", file="a.jsonl")
    assert read_json(project / "run/run.json")["config"]["metric"] == "f1"
    # Always answering `repair` finds one label of five, and gets no row wholly right.
    for result in (done, command("evaluate", "run", "test.jsonl")):
        assert {name: each["baseline"] for name, each in scores(result).items()} == {
            "f1": 20,
            "accuracy": 0,
        }
    assert all(row["several_labels"] for row in read_jsonl(project / "run/predictions.jsonl"))
    done = train(
        "--test",
        "test.jsonl",
        "--method",
        "untuned",
        "--metric",
        "f1",
        "--several-references",
        file="a.jsonl",
    )
    assert scores(done)["accuracy"]["baseline"] == 100


def test_the_wordings_of_one_answer_stay_references(command, project):
    rows = [{"q": f"q{n}", "a": (["yes", "y"], ["no", "n"])[n % 2]} for n in range(20)]
    write_jsonl(project / "a.jsonl", rows)
    done = command("inspect", "a.jsonl", *COLUMNS, "--metric", "accuracy")
    assert printed(done)[0] == ("q0", "yes", ["yes", "y"])


def test_tags_by_word_and_a_list_taken_as_one_text_keep_their_order(command, project):
    rows = [{"q": f"q{n}", "a": (["O", "PER", "O"], ["LOC", "O", "O"])[n % 2]} for n in range(20)]
    write_jsonl(project / "a.jsonl", rows)
    flags = ("inspect", "a.jsonl", *COLUMNS, "--metric", "accuracy")
    assert printed(command(*flags))[0] == ("q0", "O", ["O", "PER"])
    assert printed(command(*flags, "--no-several-references"))[0] == ("q0", "O | PER | O")


def test_rows_without_a_label_stay_where_no_row_has_two(command, project):
    rows = [{"q": f"q{n}", "a": ([], ["rude"], [], ["spam"])[n % 4]} for n in range(20)]
    write_jsonl(project / "a.jsonl", rows)
    done = command("inspect", "a.jsonl", *COLUMNS)
    assert [row[1] for row in printed(done)] == ["(none)", "rude", "(none)", "spam"] * 5
    assert "left out" not in done.err


def test_a_numbered_source_is_never_looked_for_in_a_header(command, train, project, echo):
    (project / "a.tsv").write_text("".join("\t".join(row) + "\n" for row in PAIRS))
    train("--no-header", "--method", "untuned", file="a.tsv", columns=NUMBERED)
    (project / "new.csv").write_text("1,good | film\n0,bad | film\n")
    assert command("predict", "run", "new.csv", "--source", "1").out.splitlines()[1:] == [
        "1,good | film,good | film",
        "0,bad | film,bad | film",
    ]
    (project / "one.tsv").write_text("Hello, you\nWell, thanks\n")
    assert command("predict", "run", "one.tsv").out.endswith('"Well, thanks","Well, thanks"\n')
    assert load_run("run").generate([pandas.Series({"0": "a row", "1": 2})]) == ["a row"]


def test_parquet_adds_no_keys_to_a_call_of_a_tool(command, project):
    def chat(**arguments):
        call = {"role": "assistant", "content": "", "tool_calls": [{"arguments": arguments}]}
        return [*said("q"), call, {"role": "tool", "content": "20C"}, said("", "warm")[1]]

    rows = [{"m": chat(city="Oslo")}, {"m": chat(amount=3)}]
    pandas.DataFrame(rows).to_parquet(project / "a.parquet")
    template = turns("{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}<eos>")
    save_llama(project / "model", tokenizer_of("bytes", template))
    flags = ("--source", "m.prompt", "--target", "m.assistant", "--model", "./model")
    source = printed(command("inspect", "a.parquet", *flags))[0][0]
    assert source == 'q<eos>[{"arguments": {"city": "Oslo"}}]<eos>20C<eos>'
