"""A test score is of rows that the run has not seen, each counted once, and of the right kind."""

import pytest

from promptrig.files import read_json, read_jsonl, write_json
from promptrig.plan.build import draw_up
from promptrig.runs.folder import SEEN, RunFolder
from support.commands import COLUMNS, ROWS, assert_refused, scores, write_csv

UNTUNED = ("--method", "untuned")
LORA = ("--method", "lora")


def evaluated(command, project, *arguments):
    (saved := project / "new.jsonl").unlink(missing_ok=True)
    result = command("evaluate", *arguments, "--predictions", saved)
    assert result.code == 0, result.err
    return sorted(row["source"] for row in read_jsonl(saved))


def own_test(folder):
    return sorted(row["source"] for row in RunFolder.open(folder).predictions())


def test_the_training_file_is_scored_on_its_test_rows_alone(train, command, project):
    trained = train(*LORA)
    result = command("evaluate", "run", "data.csv")
    assert result.out == trained.out
    assert "Scores on 4 test rows" in result.err and "Not tested: 36 rows" in result.err
    assert evaluated(command, project, "run", "data.csv") == own_test(project / "run")
    seen = [(f"{q.upper()}!", a, g) for q, a, g in ROWS if q not in own_test(project / "run")]
    write_csv(project / "seen.csv", seen)
    assert_refused(command("evaluate", "run", "seen.csv"), "has seen all their inputs")


def test_examples_in_context_are_not_tested(train, command, project):
    train("--method", "few_shot", "--shots", 2, "--max-source-length", 40)
    shown = {source for source, _ in RunFolder.open(project / "run").record.context.examples}
    tested = evaluated(command, project, "run", "data.csv")
    assert shown and len(tested) == 38 and shown.isdisjoint(tested)


def test_a_run_has_seen_what_its_start_had(train, command, project):
    train(*LORA, "--out", "first")
    write_csv(project / "more.csv", [(f"new {i}", f"say {i}", "") for i in range(20)])
    assert train(*LORA, "--init-from", "first", "--test", "data.csv", file="more.csv").code == 0
    assert own_test(project / "run") == own_test(project / "first")
    assert evaluated(command, project, "run", "data.csv") == own_test(project / "first")


def test_new_rows_of_a_seen_group_are_not_tested(train, command, project):
    train(*LORA, "--group", "g")
    tested = {row["group"] for row in RunFolder.open(project / "run").predictions()}
    later = [(f"{q} again", a, g) for q, a, g in ROWS]
    write_csv(project / "longer.csv", [*ROWS, *later])
    expected = sorted(q for q, _, g in (*ROWS, *later) if g in tested)
    assert evaluated(command, project, "run", "longer.csv") == expected
    # Another file may use the same names for other groups.
    write_csv(project / "other.csv", later)
    assert len(evaluated(command, project, "run", "other.csv")) == len(later)


def test_a_run_without_that_record_still_knows_the_file_that_it_split(train, command, project):
    train(*LORA)
    (project / "run" / SEEN).unlink()
    assert evaluated(command, project, "run", "data.csv") == own_test(project / "run")
    write_csv(project / "more.csv", [(f"new {i}", f"say {i}", "") for i in range(20)])
    train(*LORA, "--init-from", "run", "--test", "data.csv", "--out", "next", file="more.csv")
    assert own_test(project / "next") == own_test(project / "run")


def test_other_columns_fill_the_template_in_order(train, command, project, echo):
    train(*UNTUNED, "--metric", "accuracy", columns=("--template", "{q}/{g}", "--target", "a"))
    write_csv(project / "new.csv", [("old", "old", "x/y", "x", "y")], ("q", "g", "a", "one", "two"))
    both = ("--source", "one", "--source", "two")
    assert scores(command("evaluate", "run", "new.csv", *both))["accuracy"]["untuned"] == 100
    assert command("predict", "run", "new.csv", *both).out.endswith(",x/y\n")
    for name in ("evaluate", "predict"):
        assert_refused(command(name, "run", "new.csv", "--source", "one"), "2 fields (q, g)")


@pytest.mark.parametrize("copy", ["{text}", "{text}{dots}"])
def test_repeats_do_not_narrow_an_interval(train, command, project, echo, copy):
    train(*UNTUNED, "--metric", "rougeL")
    rows = [(f"case {n}", f"case {n}" if n < 3 else "other", "") for n in range(5)]
    write_csv(project / "once.csv", rows)
    repeats = [(copy.format(text=q, dots="." * n), a, g) for q, a, g in rows for n in range(40)]
    write_csv(project / "often.csv", repeats)
    once, often = (
        scores(command("evaluate", "run", name, "--intervals"))
        for name in ("once.csv", "often.csv")
    )
    assert once == often and once["rougeL"]["untuned"] == 60


@pytest.mark.parametrize(
    "columns",
    [("--source", "A", "--target", "a"), ("--template", "{q} means {a}", "--target", "a")],
)
def test_the_target_is_no_input(train, command, columns):
    assert_refused(train(columns=columns), "shown its answer")
    assert_refused(command("init", "study", "--data", "data.csv", *columns), "shown its answer")


def test_labels_are_scored_as_labels_by_every_command(command, project, tiny_bart):
    write_csv(project / "data.csv", [(f"text {i}", ["good", "bad"][i % 2], "") for i in range(40)])
    result = command("train", "data.csv", *COLUMNS, *UNTUNED, "--model", tiny_bart, "--out", "run")
    assert "accuracy" in scores(result) and RunFolder.open(project / "run").spec.score_labels
    task = {"file": "data.csv", "source": "q", "target": "a", "backbone": str(tiny_bart)}
    params = {"profile": "own", "own_methods": ["lora"], "own_tasks": {"typed": task}}
    params["own_tasks"]["chosen"] = task | {"metric": "rougeL"}
    write_json(project / "params.yaml", params)
    specs = {job.spec.task: job.spec for job in draw_up(project / "params.yaml", False).jobs}
    assert (specs["typed"].metric, specs["typed"].score_labels) == ("accuracy", True)
    assert (specs["chosen"].metric, specs["chosen"].score_labels) == ("rougeL", None)


def test_shots_are_drawn_evenly_over_labels(train, project):
    rows = [(f"t {i}", "fraud" if i < 10 else "ok", "") for i in range(200)]
    write_csv(project / "data.csv", rows)
    train("--method", "few_shot", "--shots", 4, "--score-labels", "--max-source-length", 20)
    shown = read_json(project / "run/run.json")["context"]["examples"]
    assert sorted(label for _, label in shown) == ["fraud", "fraud", "ok", "ok"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("init", "study", "--target", "one", "--target", "other"),
        ("predict", "run", "--num-beams=1", "--num-beams", 2),
        ("analogy", "solve", "a", "b", "c", "--run", "one", "--run", "other"),
    ],
)
def test_a_repeated_flag_is_refused(command, arguments):
    assert_refused(command(*arguments), "is given 2 times")


def test_a_flag_that_would_be_ignored_is_refused(train, command):
    assert_refused(train(*LORA, "--prompt-length", 3), "lora does not use --prompt-length")
    assert_refused(command("inspect", "data.csv", *COLUMNS, "--max-source-length", 9), "--model")
    train(*UNTUNED, "--score-labels")
    assert_refused(command("predict", "run", "--num-beams", 2, stdin=b"a\n"), "--num-beams")


def test_init_refuses_more_labels_than_a_run_takes(command, project, tiny_bart):
    write_csv(project / "many.csv", [(f"text {i}", f"l{i}", "") for i in range(1300)])
    flags = ("--data", "many.csv", *COLUMNS, "--score-labels", "--model", tiny_bart)
    assert_refused(command("init", "study", *flags), "up to 1,000 labels")
    assert not (project / "study").exists()


def test_another_run_is_never_replaced_unasked(command, project, tiny_bart):
    def train(*flags):
        usual = ("--model", tiny_bart, "--out", "run", "--max-target-length", 8)
        return command("train", "data.csv", *COLUMNS, *usual, *flags)

    assert train(*LORA, "--epochs", 1).code == train(*LORA, "--epochs", 1).code == 0
    before = (project / "run/weights.safetensors").read_bytes()
    for other in (UNTUNED, (*LORA, "--epochs", 1, "--seed", 1)):
        assert_refused(result := train(*other), "--overwrite")
        assert "Training" not in result.err
    assert (project / "run/weights.safetensors").read_bytes() == before
    assert train(*UNTUNED, "--overwrite").code == 0
    assert RunFolder.open(project / "run").spec.method == "untuned"
