import shutil

import numpy as np
import pytest
from scipy import stats
from transformers import AutoConfig
from typer.testing import CliRunner

from promptrig.analogy.definition import Analogy
from promptrig.analogy.store import Analogies, load_set, read_manifest, save_set, write_manifest
from promptrig.cli.analogy import app
from promptrig.data.prepared import Output
from promptrig.errors import UserError
from promptrig.evaluation.analogy import margin, score_each_answer
from promptrig.models.tokenizer import TextTokenizer
from promptrig.record import RunRecord
from promptrig.report.analogy import positions
from promptrig.report.inputs import Inputs
from promptrig.runs.folder import RunFolder, write_predictions
from promptrig.runs.runner import Runner
from promptrig.scoring import Scorer
from promptrig.specs import RunSpec
from promptrig.studies.analogy import METHODS as ANALOGY_METHODS
from promptrig.tasks.analogy import AnalogyTask
from support.engine import backbone
from support.tiny import tiny_tokenizer

RATIO, PROPORTION = "\N{RATIO}", "\N{PROPORTION}"
SETS = ("pa", "unseen", "sa")


def spec_of(method, **settings):
    base = {
        "paper": "analogy",
        "profile": "test",
        "task": "analogy",
        "method": method,
        "backbone": str(backbone("gpt2" if "gpt2" in method else "bart")),
        "precision": "fp32",
        "metric": "accuracy",
        "max_source_length": 250,
        "max_target_length": 250,
        "max_new_tokens": 4,
    }
    return RunSpec(**base | ANALOGY_METHODS[method] | settings)


def answering(known):
    return lambda texts, _: [Output(known.get(text, "")) for text in texts]


def tokenizer_of(method, longest=250):
    kind = "gpt2" if "gpt2" in method else "bart"
    spec = spec_of(method, max_source_length=longest, max_target_length=longest)
    return TextTokenizer(tiny_tokenizer(kind), AutoConfig.for_model(kind), spec)


def texts(examples, epoch=0, indices=None):
    sources, targets = examples.batch(range(len(examples)) if indices is None else indices, epoch)
    decode = tiny_tokenizer("bart").decode
    return [
        (decode(source), decode(target)) for source, target in zip(sources, targets, strict=True)
    ]


def training(folder, method, **settings):
    return AnalogyTask(folder, spec_of(method, **settings)).training_examples(tokenizer_of(method))


@pytest.mark.parametrize("method", ["term_d", "any_term", "any_span"])
def test_the_target_is_what_the_mask_hides(small_sets, method):
    pairs = texts(training(small_sets, method))
    for (a, b, c, d), (source, target) in zip(load_set(small_sets, "train"), pairs, strict=True):
        hidden = target.removeprefix("<s> ").removesuffix("</s>")
        whole = f"<s> {a} {RATIO} {b} {PROPORTION} {c} {RATIO} {d}</s>"
        assert source.count("<mask>") == 1
        assert source.replace("<mask>", hidden) == whole
        assert hidden in {"term_d": [d], "any_term": [a, b, c, d], "any_span": whole}[method]


def test_masks_follow_seed_and_epoch_but_not_the_batch(small_sets):
    first = texts(training(small_sets, "any_span"))
    assert texts(training(small_sets, "any_span"), indices=[7, 2]) == [first[7], first[2]]
    assert texts(training(small_sets, "any_span"), epoch=1) != first
    assert texts(training(small_sets, "any_span", seed=1)) != first


def test_validation_masks_are_the_same_for_every_seed_and_epoch(small_sets):
    tasks = [AnalogyTask(small_sets, spec_of("any_span", seed=seed)) for seed in (0, 1)]
    one, other = (task.validation_examples(tokenizer_of("any_span")) for task in tasks)
    assert texts(one, epoch=0) == texts(other, epoch=3)


def test_gpt2_learns_whole_prompts(small_sets):
    a, b, c, d = load_set(small_sets, "train")[0]
    expected = ("</s>", f" {a} is to {b} as {c} is to {d}</s>")
    assert texts(training(small_sets, "gpt2_textual"))[0] == expected


def test_cut_prompts_are_counted_once(small_sets):
    tokenizer = tokenizer_of("term_d", longest=20)
    examples = AnalogyTask(small_sets, spec_of("term_d")).training_examples(tokenizer)
    for epoch in range(2):
        examples.batch(range(32), epoch)
    assert tokenizer.truncated["train sources"] == 32


def evaluated(sets, method, known, folder):
    task, tokenizer = AnalogyTask(sets, spec_of(method)), tokenizer_of(method)
    names = (*task.test_sets, "validation")
    predictions = {name: task.predict(name, tokenizer, answering(known)) for name in names}
    for name, rows in predictions.items():
        write_predictions(folder, name, rows)
    (folder / "history.jsonl").touch()
    record = RunRecord(key="", config=task.spec, provenance={})
    return Scorer().judged(RunFolder(folder, record)).record, predictions


def score_answers(analogies, answers):
    scores = score_each_answer(analogies, answers)
    values = {name: each.value for name, each in scores.items()}
    return values | {"distance_margin": margin(scores["distance"].by_example)}


def test_a_model_that_knows_only_d_scores_only_there(small_sets, tmp_path):
    known = {
        f" {a} {RATIO} {b} {PROPORTION} {c} {RATIO} <mask>": d
        for name in (*SETS, "validation")
        for a, b, c, d in load_set(small_sets, name)
    }
    evaluation, predictions = evaluated(small_sets, "term_d", known, tmp_path)
    each = {"accuracy": 100, "distance": 0, "distance_margin": 0, "accuracy_D": 100}
    each |= dict.fromkeys(["accuracy_A", "accuracy_B", "accuracy_C", "accuracy_all"], 0)
    expected = {f"{name}/{key}": value for name in SETS for key, value in each.items()}
    assert evaluation.metrics == expected | {"accuracy": 100, "distance": 0}
    assert evaluation.baseline.keys() == evaluation.metrics.keys()
    assert evaluation.baseline["pa/accuracy_all"] == 100
    assert evaluation.validation == {"accuracy": 100, "distance": 0}
    assert [row["position"] for row in predictions["examples"]] == list("D" * 12 + "A" * 12)
    for rows in predictions.values():
        assert len({row["id"] for row in rows}) == len(rows)
        assert all(row["reference"] == row["terms"]["ABCD".index(row["position"])] for row in rows)


def test_testing_on_d_alone_changes_no_answer_for_d(small_sets, tmp_path):
    every, alone = (
        Runner(AnalogyTask(small_sets, spec_of("any_term", all_positions=value)), "code").run(
            tmp_path / str(value)
        )
        for value in (None, False)
    )
    for name in SETS:
        rows = every.predictions(name)
        assert alone.predictions(name) == [row for row in rows if row["position"] == "D"]
    for run, columns in ((every, {*"ABCD", "all"}), (alone, {"D"})):
        cells = positions(Inputs("analogy_positions", "small", [run])).cells
        assert {column for _, column in cells} == columns
        assert cells["pa/solver", "D"].value == 100


@pytest.mark.parametrize("method", ["gpt2", "any_term_bare"])
def test_other_methods_are_asked_only_for_d(small_sets, method, tmp_path):
    evaluation, predictions = evaluated(small_sets, method, {}, tmp_path)
    rows = predictions["pa"]
    a, b, c, _ = rows[0]["terms"]
    asked = {
        "gpt2": f"{a} {RATIO} {b} {PROPORTION} {c} {RATIO}",
        "any_term_bare": f"{a} {b} {c} <mask>",
    }
    assert rows[0]["source"] == asked[method]
    assert [row["position"] for row in rows] == ["D"] * 4
    assert "pa/accuracy_all" not in evaluation.metrics
    assert evaluation.metrics["distance"] == np.mean([len(row["reference"]) for row in rows])


def test_scores_compare_words_and_give_the_t_interval():
    analogies = [Analogy("a", "b", "c", d) for d in ("he 's in .", "kitten", "The end", "stop .")]
    scores = score_answers(analogies, {"D": ["he's  in.", "sitting", "the end", "stop"]})
    _, high = stats.ttest_1samp([0, 3, 1, 2], 0).confidence_interval()
    assert scores == {"accuracy": 25, "distance": 1.5, "distance_margin": pytest.approx(high - 1.5)}


def test_all_needs_the_four_positions_of_one_analogy():
    answers = {"A": ["a", "x", "a"], "B": ["b"] * 3, "C": ["c"] * 3, "D": ["x", "d", "d"]}
    scores = score_answers([Analogy(*"abcd")] * 3, answers)
    assert scores["accuracy_all"] == pytest.approx(100 / 3)
    assert scores["accuracy_A"] == scores["accuracy_D"] == pytest.approx(200 / 3)


@pytest.mark.parametrize("method", ["gpt2", "any_term_all_all"])
def test_a_trained_model_answers_in_its_run_and_through_the_command(small_sets, tmp_path, method):
    data = shutil.copytree(small_sets, tmp_path / "sets")
    analogies = Analogies.of([("a", "of a", "b", "of b"), ("x", "x y", "z", "z y")])
    manifest = read_manifest(data)
    manifest["splits"] = {name: save_set(data, name, analogies) for name in manifest["splits"]}
    manifest["splits"]["train"] = save_set(data, "train", analogies[np.arange(800) % 2])
    write_manifest(data, **manifest)
    settings = {"batch_size": 8, "epochs": 3, "learning_rate": 5e-3, "max_new_tokens": 8}
    spec = spec_of(method, **settings)
    run = Scorer().judged(Runner(AnalogyTask(data, spec), "code").run(tmp_path / "run"))
    assert run.record.metrics["accuracy"] == 100
    assert [row["prediction"] for row in run.predictions("sa")] == ["of b", "z y"]
    result = CliRunner().invoke(app, ["solve", "a", "of  a", "b", "--run", str(run.path)])
    assert result.stdout == "of b\n"
    result = CliRunner().invoke(app, ["solve", "a", "b " * 200, "c", "--run", str(run.path)])
    assert isinstance(result.exception, UserError)
    assert "more than the run's 250 tokens" in str(result.exception)
