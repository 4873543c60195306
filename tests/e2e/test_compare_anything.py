"""The example of docs/compare.md under DVC, and a task with labels from `init` to a server."""

import csv
import io
import os
import signal
import subprocess
import sys
from statistics import fmean

import pytest
import requests
import yaml
from rouge_score.rouge_scorer import RougeScorer

from promptrig.files import read_json, read_jsonl
from support.checkout import blocks, read_cells, set_params, shell, stages_run
from support.commands import write_csv
from support.engine import backbone
from tracking.support import environment, free_port, listening, wait_for

pytestmark = pytest.mark.slow

QUICK = {"own": {"all": {"max_new_tokens": 2, "epochs": 1, "num_beams": 1}}}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def started(study):
    records = map(read_json, study.glob("results/own/runs/**/run.json"))
    return {
        each["key"]: each["provenance"]["started"] for each in records if each["config"]["epochs"]
    }


def test_the_example_runs_and_a_new_axis_retrains_nothing(questions, tmp_path):
    (hand_out,), (text,) = (
        blocks("compare.md", kind, "A worked example") for kind in ("sh", "yaml")
    )
    params, models = yaml.safe_load(text), [str(backbone("t5")), str(backbone("bart"))]
    columns = "--source question --source history --target rewrite --group conversation"
    shell(
        tmp_path,
        f"promptrig init study --data {questions} {columns} --model {models[0]} --no-probe",
    )
    shell(study := tmp_path / "study", hand_out)
    tested, validated = (
        rows_of((study / f"{name}.csv").read_text()) for name in ("test", "validation")
    )
    assert list(tested[0]) == ["id", "question", "history", "rewrite", "conversation"]
    answers = [(row["id"], row["rewrite"].rpartition(" ")[0]) for row in tested + validated]
    write_csv(study / "data/vendor.csv", answers[::-1], ("id", "prediction"))
    seen = rows_of(questions.read_text())
    later = [(f"Is {n} new?", "", f"Is row {n} new?", f"new {n}") for n in range(5)]
    old = [
        [row[key] for key in list(row)[:4]]
        for row in seen
        if row["question"] == validated[0]["question"]
        and row["conversation"] == validated[0]["conversation"]
    ]
    write_csv(study / "data/march.csv", later + old, list(tested[0])[1:])

    task = params["own_tasks"]["questions"]
    first = {
        "questions": task
        | {"backbone": models[0], "train_rows": 20, "more_tests": {}, "metrics": []}
    }
    set_params(study, **params | {"own_tasks": first}, overrides=QUICK)
    shell(study, "dvc repro")
    before = started(study)
    set_params(study, own_tasks={"questions": task | {"backbone": models}})
    shell(study, "dvc repro")
    after = started(study)
    assert len(before) == 3 and len(after) == 3 * 4 and before.items() < after.items()

    cells = read_cells(study / "results/own/tables/questions.csv")
    scorer = RougeScorer(["rouge2"], use_stemmer=True)
    pairs = zip(tested, answers, strict=False)
    expected = fmean(
        100 * scorer.score(row["rewrite"], text)["rouge2"].fmeasure for row, (_, text) in pairs
    )
    assert float(cells["vendor", "rouge2"]["value"]) == pytest.approx(expected, abs=1e-4)
    row = f"dora/{backbone('bart').name}/20"
    assert {(row, key) for key in ("rouge2", "chrf", "march/rouge2", "march/chrf")} < cells.keys()
    assert ("vendor", "march/rouge2") not in cells
    (march,) = study.glob(
        f"results/own/more_tests/questions/march/*-{row.replace('/', '-')}-0.jsonl"
    )
    assert sorted(each["reference"] for each in read_jsonl(march)) == [each[2] for each in later]
    ranks = [
        int(cells[f"{name}/{backbone('t5').name}/200", "trainable"]["value"])
        for name in ("lora", "lora_r32")
    ]
    assert ranks[1] == 4 * ranks[0]
    (claim,) = rows_of((study / "results/own/tables/claims.csv").read_text())
    assert claim["claim"] == "dora_beats_lora" and "2 backbones" in claim["wording"]
    assert f"{row} - vendor" in shell(study, f"promptrig compare {row} vendor")


def test_tfidf_wins_predicts_and_is_served(tiny_bart, tmp_path):
    words = {"sport": "goal match team", "money": "bank shares profit", "=sum": "add total count"}
    rows = [
        (f"note {n}", f"{words[label].split()[n % 3]} {n}", label)
        for label in words
        for n in range(60)
    ]
    write_csv(tmp_path / "news.csv", rows, ("title", "body", "topic"))
    columns = "--source title --source body --target topic"
    shell(
        tmp_path, f"promptrig init study --data news.csv {columns} --model {tiny_bart} --no-probe"
    )
    study = tmp_path / "study"
    assert yaml.safe_load((study / "params.yaml").read_text())["own_methods"][0] == "tfidf"
    set_params(study, own_methods=["tfidf"], seeds=[0, 1])
    printed = shell(study, "dvc repro")
    assert "train_own@news-tfidf-1" in stages_run(printed)
    assert "Ship TF-IDF." in printed.rpartition("Running stage")[2]
    (advice,) = rows_of((study / "results/own/tables/recommendations.csv").read_text())
    assert (advice["method"], advice["state"]) == ("tfidf", "ship")

    asked = [{"title": "late", "body": "the team lost"}, {"title": "up", "body": "a total"}]
    write_csv(study / "new.csv", [each.values() for each in asked], ("title", "body"))
    run = "results/own/runs/news-tfidf-0"
    shell(study, f"promptrig predict {run} new.csv --probability --out new.jsonl")
    predicted = list(read_jsonl(study / "new.jsonl"))
    assert [each["prediction"] for each in predicted] == ["sport", "=sum"]
    assert all(1 / 3 < each["probability"] <= 1 for each in predicted)

    shell(study, f"promptrig export {run} model --format mlflow")
    port = free_port()
    serve = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        "model",
        "--env-manager",
        "local",
    ]
    server = subprocess.Popen(
        [*serve, "--host", "127.0.0.1", "--port", str(port)],
        cwd=study,
        env=environment(),
        start_new_session=True,
    )
    try:
        wait_for(lambda: server.poll() is not None or listening(port))
        (session := requests.Session()).trust_env = False
        address = f"http://127.0.0.1:{port}/invocations"
        found = session.post(address, json={"dataframe_records": asked}, timeout=60).json()
        assert found == {"predictions": ["sport", "=sum"]}
        refused = session.post(address, json={"dataframe_records": [{"title": "a"}]}, timeout=60)
        assert refused.status_code == 400 and "body" in refused.text
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
