"""inspect, train, predict and export, through the command's entry point."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from promptrig.runs.folder import RunFolder
from support.commands import COLUMNS, ROWS, assert_refused, write_csv
from support.engine import assert_close, backbone


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "promptrig", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and "analogy" in done.stdout
    assert not imported & {"torch", "numpy", "pydantic", "mlflow", "dvc", "nltk", "rich"}


def test_inspect_prints_text_as_typed_one_row_a_line(command, project):
    rows = [
        ("NA", "007", ""),
        ('two\nlines, "quoted"', "caf\u00e9\u2028", ""),
        ("no answer", "", ""),
    ]
    write_csv(project / "data.csv", rows)
    result = command("inspect", "data.csv", *COLUMNS)
    printed = list(map(json.loads, result.out.splitlines()))
    assert printed == [{"source": source, "target": target} for source, target, _ in rows[:2]]
    assert result.code == 0 and "left out 1 row" in result.err


def test_train_prints_its_scores_and_predict_gives_its_predictions(train, command, project):
    result = train("--seed", 3, "--learning-rate", "1e-05", "--backbone-dropout", "--group", "g")
    run = RunFolder.open(project / "run")
    header, *lines = (line.split("\t") for line in result.out.splitlines())
    assert header == ["metric", "spc_prompt_vocab", "baseline"]
    # Copying "ask 7 now" for "say 7" has precision 1/3 and recall 1/2.
    assert lines[1] == ["rougeL", f"{run.record.metrics['rougeL']:.2f}", "40.00"]
    flags = {
        "seed": 3,
        "learning_rate": 1e-5,
        "backbone_dropout": True,
        "prompt_position": "decoder",
    }
    assert flags.items() <= run.spec.model_dump().items()
    rows = run.predictions()
    assert len({row["group"] for row in rows}) == 1

    sources = [rows[0]["source"], "", " ", *(row["source"] for row in rows[1:])]
    expected = [" ".join(row["prediction"].splitlines()) for row in rows]
    expected[1:1] = ["", ""]
    (project / "in.txt").write_bytes("\r\n".join(sources).encode("utf-16"))
    # This model never ends an output.
    predict = ("predict", "run", "--max-new-tokens", 8)
    assert command(*predict, "in.txt").out.splitlines() == expected
    assert command(*predict, stdin="\n".join(sources).encode()).out.splitlines() == expected
    assert command("predict", "run").out == ""
    assert "Truncated at 512" in command(*predict, stdin=b"x" * 600).err


def test_an_output_with_a_line_break_stays_on_its_line(train, command, monkeypatch):
    train("--method", "untuned")
    answers = iter([("a\nb", False), ("c\r\nd", False)])
    monkeypatch.setattr("promptrig.models.tokenizer.TextTokenizer.answer", lambda *_: next(answers))
    assert command("predict", "run", stdin=b"one\ntwo\n").out == "a b\nc d\n"


def test_paths_start_at_the_working_directory_inside_a_project(train, project, monkeypatch):
    inner = project / "inner"
    shutil.copytree(backbone("t5"), inner / "model")
    shutil.copytree(backbone("bart"), project / "model")
    write_csv(inner / "data.csv", ROWS[:10])
    write_csv(inner / "test.csv", ROWS[10:13])
    write_csv(inner / "dev.csv", ROWS[13:15])
    monkeypatch.chdir(inner)
    train("--model", "model", "--test", "test.csv", "--validation", "dev.csv")
    record = RunFolder.open(inner / "run").record
    assert record.data.rows == {"train": 10, "validation": 2, "test": 3}
    assert record.provenance.model == str(inner / "model")


def test_init_from_starts_with_that_runs_shape_and_weights(train, project):
    train("--prompt-length", 3, "--prompt-position", "both")
    train("--init-from", "run", "--out", "next", "--learning-rate", 1e-9, "--seed", 1)
    first, second = (load_file(project / name / "weights.safetensors") for name in ("run", "next"))
    assert_close(first, second, 1e-6)
    assert_refused(train("--init-from", "run"), "starts from")
    other = ("--init-from", "run", "--out", "other")
    assert_refused(train(*other, "--method", "lora"), "no start for lora")
    assert_refused(train(*other, "--model", backbone("t5")), "another model")
    assert_refused(train(*other, "--prompt-length", 4), "size")


def test_labels_are_set_beside_the_commonest_one(train, project):
    write_csv(project / "data.csv", [(f"text {i}", "ab"[i % 4 == 0], "") for i in range(12)])
    write_csv(project / "test.csv", [(f"new {i}", "ab"[i % 5 == 0], "") for i in range(10)])
    result = train("--metric", "accuracy", "--test", "test.csv", "--method", "untuned")
    assert result.out.endswith("\t80.00\n")


def test_train_replaces_an_earlier_run_and_nothing_else(train, project):
    train("--method", "untuned")
    assert train("--method", "lora").code == 0
    (project / "run" / "notes.txt").write_text("mine")
    (project / "theirs").mkdir()
    (project / "theirs" / "run.json").write_text('{"format": 1}')
    before = {path: path.is_file() and path.read_bytes() for path in project.rglob("*")}
    for out in ("run", "theirs", "data.csv", ".", "data.csv/run"):
        assert_refused(train("--out", out), out)
    assert {path: path.is_file() and path.read_bytes() for path in project.rglob("*")} == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--method", "spc_promt_vocab"), "Did you mean spc_prompt_vocab?"),
        (("--epochs", 0, "--learning-rate", "nan"), "--learning-rate: "),
        (("--epochs", 0, "--learning-rate", "nan"), "--epochs: "),
        (("--epochs", "many"), "--epochs"),
        (("--seed", -1), "--seed"),
        (("--metric", "meteor"), "rouge2"),
        (("--precision", "fp16"), "--precision: "),
        (("--source", "answer"), "answer"),
        (("--test", "gone.csv"), "gone.csv"),
        (("--model", "./gone"), "does not exist"),
        (("--init-from", "gone"), "not a finished run"),
        (("--max-target-length", 1020), "1024 positions"),
        (("--method", "finetune", "--learning-rate", 1e30), "not finite"),
    ],
)
def test_a_mistake_gives_one_message_and_no_run(flags, cause, train, project):
    assert_refused(train(*flags), cause)
    assert [path.name for path in project.iterdir()] == ["data.csv"]


def test_a_model_that_cannot_generate_is_refused_by_name(train, command, project):
    (project / "bert").mkdir()
    (project / "bert/config.json").write_text('{"model_type": "bert"}')
    assert_refused(train("--model", "bert"), "is a bert model")
    assert_refused(command("init", "study", "--model", "bert"), "is a bert model")
    assert not (project / "study").exists()


def test_export_writes_an_adapter_or_says_why_not(train, command, project):
    train()
    assert_refused(command("export", "run", "export", "--merge"), "adds tokens")
    assert_refused(command("export", "run", "export", "--format", "onnx"), "not onnx")
    train("--prompt-position", "encoder")
    assert command("export", "run", "export").code == 0
    assert len({path.stat().st_mode for path in (project / "export").iterdir()}) == 1
    stored = load_file(project / "export" / "adapter_model.safetensors")
    assert {name: each.shape for name, each in stored.items()} == {"prompt_embeddings": (20, 32)}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("run.json", "{", "damaged"),
        ("run.json", "[]", "not written by promptrig"),
        ("run.json", '{"format": 99}', "Upgrade"),
        ("run.json", '{"format": 1, "config": {}, "metrics": {}, "provenance": {}}', "damaged"),
        ("weights.safetensors", "cut", "damaged"),
    ],
)
def test_a_damaged_run_is_refused(name, content, cause, train, command, project):
    train("--method", "lora")
    (project / "run" / name).write_text(content)
    assert_refused(command("predict", "run", stdin=b"text"), cause)
    assert_refused(command("export", "run", "export"), cause)


def test_the_docs_commands_run_and_name_every_flag_of_train(command, project):
    page = ((docs := Path(__file__).parents[2] / "docs") / "own-data.md").read_text()
    _, page = page.split("\n## Commands\n")
    rows = "".join(f"who {i}?,topic,Who is {i}?\n" for i in range(10))
    (project / "questions.csv").write_text("question,history,rewrite\n" + rows)
    for block in re.findall("```sh(.*?)```", page, re.DOTALL):
        words = shlex.split(block.replace("\\\n", ""))
        words = [backbone("bart") if word == "facebook/bart-base" else word for word in words]
        assert command(*words[words.index("promptrig") + 1 :], stdin=b"text").code == 0
    assert (project / "my-export" / "adapter_config.json").exists()
    flags = set(re.findall(r"--(?!no-|help)[a-z-]+", command("train", "--help").out))
    keys = re.findall(r"(?m)^\| `(\w+)`", (docs / "settings.md").read_text())
    assert flags <= {
        *re.findall("--[a-z-]+", page),
        *(f"--{key.replace('_', '-')}" for key in keys),
    }
