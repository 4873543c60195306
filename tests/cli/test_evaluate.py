"""`evaluate`, and what it shares with `train`: scores in any script, and several references."""

import pytest
import sacrebleu

from promptrig.files import read_jsonl
from promptrig.runs.folder import RunFolder
from support.commands import COLUMNS, assert_refused, scores, write_csv, write_jsonl
from support.engine import prepare, run, spec_of

UNTUNED = ("--method", "untuned")
ON_TEST = (*UNTUNED, "--test", "test.csv")
FERRY = [
    ("the ferry leaves at noon", "the ferry leaves at noon", ""),
    ("the ferry leaves at noon", "midday is when it sails", ""),
    ("the ferry leaves at noon", "departure time is twelve", ""),
    ("the shop shuts on monday", "no trade as each week begins", ""),
    ("the shop shuts on monday", "the shop shuts on monday", ""),
]


def test_the_runs_own_test_file_gives_what_train_printed(train, command, project):
    write_csv(project / "test.csv", [(f"tell {i} now", f"say {i}", f"h{i // 2}") for i in range(6)])
    trained = train("--test", "test.csv", "--group", "g", "--method", "lora", "--metric", "chrf")
    result = command("evaluate", "run", "test.csv", "--predictions", "new.jsonl")
    assert (result.code, result.out) == (0, trained.out)
    assert "95% interval" in result.err and "nrefs:1" in result.err
    new, saved = read_jsonl(project / "new.jsonl"), RunFolder.open(project / "run").predictions()
    assert list(new) == sorted(saved, key=lambda row: row["source"])
    assert_refused(command("evaluate", "run", "test.csv", "--predictions", "new.jsonl"), "exists")


def test_intervals_follow_the_groups_and_the_baseline_is_trainings(train, command, project, echo):
    write_csv(project / "data.csv", [(f"text {i}", "ab"[i % 4 == 0], i) for i in range(40)])
    train(*UNTUNED, "--metric", "accuracy", "--group", "g")
    # The model is right on the first 3 groups of 4, and training's label `a` on the last.
    rows = [(f"b{i}", f"b{i}" if i < 30 else "a", i // 10) for i in range(40)]
    write_csv(project / "grouped.csv", rows)
    write_csv(project / "renamed.csv", [row[:2] for row in rows], ("text", "label"))
    grouped = scores(command("evaluate", "run", "grouped.csv", "--intervals"))["accuracy"]
    assert_refused(command("evaluate", "run", "renamed.csv"), "--source and --target")
    flags = ("renamed.csv", "--source", "text", "--target", "label", "--intervals")
    assert_refused(command("evaluate", "run", *flags, "--group", "g"), "no column `g`")
    alone = scores(command("evaluate", "run", *flags))["accuracy"]
    for found in (grouped, alone):
        assert (found["untuned"], found["baseline"], found["lead"]) == (75, 25, 50)
    # Wilson's interval for 30 of 40.
    assert grouped["low"] < 40 < alone["low"] <= 59.81 and 85.81 <= alone["high"] < 95
    assert grouped["lead_low"] < 0 < alone["lead_low"] < 50 < alone["lead_high"]
    write_csv(project / "secret.csv", [("x", "-1", ""), ("y", "a", "")])
    assert (
        "1 of 2 test rows have a label that never" in command("evaluate", "run", "secret.csv").err
    )


def test_rouge_sees_the_letters_of_any_script(train, command, project, echo):
    rows = [("má mở tủ", "mẹ mổ tổ", ""), ("Где он сейчас", "Где он сейчас", "")]
    write_csv(project / "test.csv", rows)
    half = {name: {"untuned": 50, "baseline": 50} for name in ("rouge2", "rougeL")}
    assert scores(train(*ON_TEST)) == scores(command("evaluate", "run", "test.csv")) == half
    write_csv(project / "test.csv", rows[:1])
    assert scores(train(*ON_TEST))["rougeL"]["baseline"] == 0


def test_rows_with_one_source_are_references_unless_refused(train, command, project, echo):
    write_csv(project / "test.csv", FERRY)
    merged = train(*ON_TEST)
    assert scores(merged)["rouge2"] == {"untuned": 100, "baseline": 100}
    assert "5 test rows give different targets for 2 sources" in merged.err
    saved = RunFolder.open(project / "run").predictions()
    assert sorted(len(row["references"]) for row in saved) == [2, 3]
    assert command("evaluate", "run", "test.csv").out == merged.out
    apart = train(*ON_TEST, "--no-several-references")
    assert scores(apart)["rouge2"]["untuned"] == 40 and "Each row is scored alone" in apart.err
    assert command("evaluate", "run", "test.csv").out == apart.out
    assert command("evaluate", "run", "test.csv", "--several-references").out == merged.out


@pytest.mark.parametrize(("flags", "accuracy"), [((), 40), (("--several-references",), 100)])
def test_labels_that_disagree_are_not_both_right_unasked(train, project, echo, flags, accuracy):
    write_csv(project / "test.csv", FERRY)
    result = train(*ON_TEST, "--metric", "accuracy", *flags)
    assert scores(result)["accuracy"]["untuned"] == accuracy and "different targets" in result.err


def test_a_list_of_answers_is_scored_against_all(train, command, project, echo):
    sources = ["the door is red and old", "we have a small green boat"]
    answers = [
        ["it is a red door", "the door is red and new"],
        ["a boat", "have a small green boat"],
    ]
    rows = [{"q": q, "a": a} for q, a in zip(sources, answers, strict=True)]
    write_jsonl(project / "test.jsonl", rows)
    result = train(*UNTUNED, "--test", "test.jsonl", "--metric", "bleu")
    expected = sacrebleu.corpus_bleu(sources, list(zip(*answers, strict=True))).score
    assert scores(result)["bleu"]["untuned"] == round(expected, 2) > 50
    assert "lists several answers in 2 rows" in result.err and "nrefs:2" in result.err
    shown = command("inspect", "test.jsonl", *COLUMNS).out
    assert '"target": "a boat", "references": ["a boat", "have a small green boat"]' in shown
    joined = command("inspect", "test.jsonl", *COLUMNS, "--no-several-references").out
    assert '"target": "a boat | have a small green boat"}' in joined


def test_accents_match_however_they_are_stored(train, command, project, echo):
    write_csv(project / "data.csv", [(f"text {i}", ["café", "thé"][i % 2], "") for i in range(20)])
    write_csv(project / "test.csv", [("café", "cafe\u0301", "")])
    result = train(*ON_TEST, "--metric", "f1")
    assert [each["untuned"] for each in scores(result).values()] == [100, 100]
    assert "never occurs" not in result.err
    assert "separate characters" in command("evaluate", "run", "test.csv", "--metric", "chrf").err


def test_a_run_that_recorded_no_columns_reads_those_that_are_named(command, project, echo):
    data = prepare(project / "prepared", [("yes", "yes")])
    run(spec_of("t5", "untuned", metric="rougeL"), data, project / "run")
    write_csv(project / "new.csv", [("no", "no", ""), ("x", "no", ""), ("y", "yes", "")])
    assert_refused(command("evaluate", "run", "new.csv"), "no column `source`")
    result = command("evaluate", "run", "new.csv", *COLUMNS, "--metric", "accuracy")
    assert scores(result) == {"accuracy": {"untuned": 33.33, "baseline": 66.67}}
    assert "'no', the most common label in new.csv" in result.err
