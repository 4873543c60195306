"""Templates, examples in context and scored labels, from the commands to a workspace's table."""

import json
from pathlib import Path

import pytest

from promptrig import load_run
from promptrig.config.validate import read_params
from promptrig.plan.build import draw_up
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import load_trained
from promptrig.stages.launch import run
from support.checkout import read_cells, set_params
from support.commands import COLUMNS, assert_refused, write_csv, write_jsonl
from support.engine import assert_close, backbone

TEMPLATE = ("--template", r"{{{g}}} asks: {q}\nSo:", "--target", "a")
LABELLED = [(f"text {i}", ["same", "different", "same"][i % 3], "") for i in range(30)]


@pytest.fixture
def build(project, stage_project, monkeypatch):
    """Run a workspace's stages up to its tables, without DVC or MLflow."""
    monkeypatch.setattr("promptrig.stages.report.mirror_table", lambda *_: None)

    def results(**params):
        set_params(project, own_methods=["lora"], epochs=1, **params)
        assert run(["plan_own"]) == 0
        for name, stage in draw_up(Path("params.yaml"), papers=False).stages.items():
            if name != "report":
                assert run([stage.args.step, f"results/own/plan/{name}.json"]) == 0
        return project / "results/own"

    return results


@pytest.mark.parametrize("kind", ["bart", "llama"])
def test_a_template_goes_with_its_run(train, command, project, kind):
    assert train("--model", backbone(kind), "--method", "lora", columns=TEMPLATE).code == 0
    saved, trained = RunFolder.open(project / "run").predictions(), load_run(project / "run")
    rows = [dict(zip("gq", row["source"].split(" | "), strict=True)) for row in saved]
    assert trained.columns == ("g", "q")
    assert trained.generate(rows, max_new_tokens=8) == [row["prediction"] for row in saved]
    printed = command(
        "predict", "run", "--max-new-tokens", 8, stdin=saved[0]["source"].encode()
    ).out
    assert printed == " ".join(saved[0]["prediction"].splitlines()) + "\n"


def test_the_model_reads_what_inspect_shows(train, command, project, echo):
    def shown(*flags):
        return json.loads(command("inspect", "one.csv", *TEMPLATE, *flags).out)

    write_csv(project / "one.csv", [("why {g}", "so", "Al")])
    filled = "{Al} asks: why {g}\nSo:"
    assert shown() == {"source": filled, "target": "so"}
    assert shown("--model", backbone("bart")) == {
        "source": f"<s>{filled}</s>",
        "target": "<s>so</s>",
    }
    chat = ("--model", backbone("llama"))
    assert shown(*chat) == {"source": f"<s>u:{filled}<mask>\n<s>a:", "target": "so<mask>"}
    for flag, seen in (("--chat-template", f"u:{filled}\na:"), ("--no-chat-template", filled)):
        train(*chat, flag, "--method", "lora", columns=TEMPLATE)
        assert command("predict", "run", "one.csv").out.endswith(f'Al,"{seen}"\n')
    assert_refused(command("inspect", "one.csv", "--template", "{x}", "--target", "a"), "`x`")


def test_few_shot_puts_training_rows_before_each_input(train, project):
    train("--model", backbone("gpt2"), "--method", "few_shot", "--shots", 2)
    tokenizer = load_trained(RunFolder.open(project / "run")).tokenizer
    *examples, asked = tokenizer.decode(tokenizer.sources(["new"]))[0].split("\n\n")
    numbers = [example.split()[1] for example in examples]
    assert examples == [f"ask {n} now\nAnswer: say {n}" for n in numbers]
    assert len(set(numbers)) == 2 and asked == "new\nAnswer:"


def test_a_text_prompt_starts_from_its_words(train, project):
    flags = ("--method", "prompt_text", "--learning-rate", 1e-9, "--prompt-length", 2)
    train(*flags, "--initial-text", "same different", "--model", backbone("t5"))
    model = load_trained(RunFolder.open(project / "run"))
    first = model.model.network.encoder.token_embedding.weight[model.tokenizer.plain("same")[0]]
    assert_close(model.model.method()[0].prompt[0], first, 1e-5)


def test_init_proposes_labels_and_the_table_reports_each(command, project, tiny_bart, build):
    write_csv(project / "data.csv", LABELLED)
    arguments = ("--data", "data.csv", *COLUMNS, "--model", tiny_bart)
    chosen = command("init", "other", *arguments, "--metric", "rougeL")
    assert "Consider the metric accuracy or f1" in chosen.err
    assert "looks like 2 labels" in command("init", ".", *arguments).err
    task = read_params(project / "params.yaml")[0].own_tasks["data"]
    assert (task.metric, task.score_labels) == ("accuracy", True)

    write_csv(project / "test.csv", [("a", "same", ""), ("b", "same", ""), ("c", "unsure", "")])
    tasks = {"data": task.model_dump(mode="json", exclude_none=True) | {"test_file": "test.csv"}}
    results = build(own_tasks=tasks)
    rows = RunFolder.open(results / "runs/data-lora-0").predictions()
    for row in rows:
        assert row["probabilities"].keys() == {"same", "different"}
        assert row["prediction"] == max(row["probabilities"], key=row["probabilities"].get)
    right = sum(row["prediction"] == row["reference"] for row in rows)
    cells = read_cells(results / "tables/data.csv")
    assert float(cells["label/same", "lora/recall"]["value"]) == 100 * right / 2
    assert float(cells["label/unsure", "examples"]["value"]) == 1
    page = (results / "tables/data.md").read_text()
    assert "Confusion matrix" in page and "1 of 3 test rows have a label that never" in page


def test_a_table_counts_each_of_a_row_s_labels(command, project, tiny_bart, echo, build):
    # The model echoes its source, which names one label too many for `b` and one too few for `c`.
    kinds = {"b | a": ["a", "b"], "a | b": ["a"], "a": ["a", "c"]}
    rows = [{"q": f"{q} | {n}{len(a)}{a[-1]}", "a": a} for n in range(20) for q, a in kinds.items()]
    write_jsonl(project / "data.jsonl", rows)
    write_jsonl(
        project / "test.jsonl",
        [{"q": f"{q} | {'a' * n}", "a": a} for n, (q, a) in enumerate(kinds.items())],
    )
    command("init", ".", "--data", "data.jsonl", *COLUMNS, "--model", tiny_bart, "--no-probe")
    task = read_params(project / "params.yaml")[0].own_tasks["data"]
    tasks = {"data": task.model_dump(mode="json", exclude_none=True) | {"test_file": "test.jsonl"}}
    results = build(own_tasks=tasks)
    cells = read_cells(results / "tables/data.csv")
    found = [float(cells[f"label/{label}", "lora/f1"]["value"]) for label in "abc"]
    assert found == pytest.approx([100, 200 / 3, 0], abs=0.01)
    assert float(cells["lora", "f1"]["value"]) == pytest.approx(sum(found) / 3, abs=0.01)
    assert "Confusion matrix" not in (results / "tables/data.md").read_text()


def test_a_table_scores_as_its_runs_did_and_says_how(command, project, tiny_bart, echo, build):
    rows = [{"q": f"Где он {i} был", "a": [f"Кто {i}", f"Где он {i} жил"]} for i in range(20)]
    write_jsonl(project / "data.jsonl", rows)
    command("init", ".", "--data", "data.jsonl", *COLUMNS, "--model", tiny_bart)
    task = read_params(project / "params.yaml")[0].own_tasks["data"]
    keys = task.model_dump(mode="json", exclude_none=True)
    results = build(own_tasks={"data": keys, "letters": keys | {"metric": "chrf"}})
    cells = read_cells(results / "tables/data.csv")
    assert float(cells["lora", "rougeL"]["value"]) == 75
    assert RunFolder.open(results / "runs/data-lora-0").record.metrics["rougeL"] == 75
    assert "nrefs:2" in (results / "tables/letters.md").read_text()
