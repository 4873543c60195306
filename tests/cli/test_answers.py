"""Whole answers from tiny models that know them by heart, through the commands."""

import json
import math

import pytest
import torch
from safetensors.torch import load_file, save_file

from promptrig import export_run, load_run
from promptrig.files import read_json, read_jsonl, write_json
from support.chats import SPECIAL, said, save_llama, tokenizer_of
from support.commands import assert_refused, scores, write_csv, write_jsonl
from support.engine import outputs_without_promptrig

COLUMNS = ("--source", "q", "--target", "a")
CHAT = ("--source", "messages.prompt", "--target", "messages.assistant")
UNTUNED = ("--method", "untuned", "--metric", "accuracy", "--num-beams", 1)
COLOURS = [("grass", "green"), ("snow", "white"), ("coal", "black")]


def lines(result):
    assert result.code == 0, result.err
    return list(map(json.loads, result.out.splitlines()))


def chats(tokenizer, pairs):
    return [tokenizer.apply_chat_template(said(*pair), tokenize=False) for pair in pairs]


@pytest.fixture
def answers(command, project):
    """Of a run on `model` that is tested on `pairs`, and whose training rows look like them."""

    def call(pairs, *flags):
        write_csv(project / "test.csv", pairs, "qa")
        write_csv(project / "a.csv", [(f"{n} {q}", a) for n in range(6) for q, a in pairs], "qa")
        files = ("a.csv", "--test", "test.csv", *COLUMNS, "--model", "./model", "--out", "run")
        done = command("train", *files, *flags)
        assert done.code == 0, done.err
        rows = {row["source"]: row for row in read_jsonl(project / "run/predictions.jsonl")}
        return [rows[question] for question, _ in pairs]

    return call


def assert_right(rows):
    assert [row["prediction"] for row in rows] == [row["reference"] for row in rows]


def test_a_label_has_the_probability_of_its_whole_chat(answers, project):
    tokenizer, pairs = tokenizer_of("sentencepiece", "plain"), [("soup", "glad"), ("rain", "sad")]
    assert tokenizer.encode("glad")[0] not in tokenizer.encode(chats(tokenizer, pairs)[0])
    model = save_llama(project / "model", tokenizer, chats(tokenizer, pairs))
    for row in answers(pairs, "--method", "untuned", "--score-labels"):
        likelihoods = {}
        for label in ("glad", "sad"):
            (text,) = chats(tokenizer, [(row["source"], label)])
            ids = tokenizer(text.rstrip(), return_tensors="pt")["input_ids"]
            likelihoods[label] = math.exp(-model(ids, labels=ids).loss.item() * (ids.shape[1] - 1))
        expected = {label: each / sum(likelihoods.values()) for label, each in likelihoods.items()}
        assert row["probabilities"] == pytest.approx(expected, abs=1e-4)
        assert row["probabilities"][row["reference"]] > 0.9


@pytest.mark.parametrize("kind", ["bytes", "llama3"])
@pytest.mark.parametrize(
    "pairs",
    [[(q, f"{a}.") for q, a in COLOURS], [("tea", "boil\npour."), ("egg", "fry\nsalt\neat.")]],
)
def test_a_model_that_goes_on_to_the_next_example_is_stopped(pairs, kind, answers, project):
    """The second tokenizer has one token for a full stop and the line breaks after it."""
    shown = [f"{question}\nAnswer: {answer}\n\n" for question, answer in pairs]
    texts = ["".join(shown[at:] + shown[:at]) for at in range(len(shown))]
    save_llama(project / "model", tokenizer_of(kind), texts)
    assert_right(answers(pairs, *UNTUNED, "--max-target-length", 20))
    assert read_json(project / "run/run.json")["warnings"] == []


def test_an_answer_ends_at_any_end_token_of_the_generation_config(answers, project):
    tokenizer = tokenizer_of("bytes", "plain")
    tokenizer.add_tokens(["<over>"], special_tokens=True)
    texts = chats(tokenizer, [(q, f"{a}<over>and so on") for q, a in COLOURS])
    ends = tokenizer.convert_tokens_to_ids(["<eos>", "<|shut|>", "<over>"])
    save_llama(
        project / "model", tokenizer, texts, lambda m: m.generation_config.update(eos_token_id=ends)
    )
    assert_right(answers(COLOURS, *UNTUNED))


@pytest.mark.parametrize("kind", ["gpt2", "sentencepiece"])
def test_an_answer_keeps_its_indentation(kind, answers, project):
    """The first tokenizer has one token for a line break and the spaces after it."""
    tokenizer = tokenizer_of(kind, "plain")
    pairs = [("def f(x):", "    return x\n    pass"), ("if x:", "    yes"), ("x", "no")]
    save_llama(project / "model", tokenizer, chats(tokenizer, pairs))
    assert_right(answers(pairs, *UNTUNED))


def test_separate_reasoning_is_taught_and_left_out_of_the_prediction(command, project):
    tokenizer = tokenizer_of("bytes", "thinking")
    reply = {"role": "assistant", "reasoning_content": "7 + 7", "content": "14"}
    rows = [{"messages": [*said(f"{name}?"), reply]} for name in "abcdefghijkl"]
    texts = [tokenizer.apply_chat_template(row["messages"], tokenize=False) for row in rows]
    save_llama(project / "model", tokenizer, texts)
    write_jsonl(project / "a.jsonl", rows)
    flags = ("a.jsonl", *CHAT, "--model", "./model")
    assert lines(command("inspect", *flags))[0]["target"] == "<think>7 + 7</think>\n14<|shut|>"
    assert scores(command("train", *flags, *UNTUNED, "--out", "run"))["accuracy"]["untuned"] == 100
    # Among labels the answer is chosen at once.
    other = [{"messages": [*said(f"{name}!"), reply | {"content": "15"}]} for name in "abcd"]
    write_jsonl(project / "a.jsonl", rows + other)
    assert lines(command("inspect", *flags))[0]["target"] == "14<|shut|>"


def test_a_base_model_is_taught_its_own_end_token_and_not_one_that_it_never_saw(command, project):
    unused = [SPECIAL.index(each) for each in ("<|open|>", "<|shut|>", "<|spare|>")]

    def blur(model):
        model.lm_head.weight[unused] = model.lm_head.weight[unused].mean(0)

    for name, change, end in (("base", blur, "<eos>"), ("instruct", None, "<|shut|>")):
        save_llama(project / name, tokenizer_of("bytes", "plain"), change=change)
        rows = lines(command("inspect", "data.csv", *COLUMNS, "--model", f"./{name}"))
        assert rows[0]["target"] == f"say 0{end}"


@pytest.mark.parametrize("kind", ["llama", "bart"])
def test_inspect_prints_the_tokens_that_training_gets(
    kind, command, project, tiny_bart, monkeypatch
):
    from promptrig.training.step import TrainStep

    save_llama(project / "model", tokenizer_of("llama3", "channel"))
    rows = [
        {"messages": said("hi", "yes?", f"the hat {n}", "long " * 40 + "end")} for n in range(12)
    ]
    write_jsonl(project / "a.jsonl", rows)
    flags = ("a.jsonl", *CHAT, "--model", "./model" if kind == "llama" else tiny_bart)
    shown = {
        (*row["input_ids"], None, *row["labels"])
        for row in lines(command("inspect", *flags, "--tokens"))
    }
    trained, step = [], TrainStep.__call__
    monkeypatch.setattr(
        TrainStep,
        "__call__",
        lambda self, batch, *more: (
            trained.extend(zip(*batch, strict=True)) or step(self, batch, *more)
        ),
    )
    settings = ("--method", "lora", "--epochs", 1, "--num-beams", 1, "--metric", "chrf")
    assert command("train", *flags, *settings, "--out", "run").code == 0
    assert len(trained) >= 8
    for source, target in trained:
        causal = (*source, *target, None, *[-100] * len(source), *target)
        assert (causal if kind == "llama" else (*source, None, *target)) in shown
    # The default of 128 would have cut every answer.
    config = read_json(project / "run/run.json")["config"]
    assert (
        128
        < len(target)
        <= config["max_target_length"]
        == config["max_new_tokens"]
        < 2 * len(target)
    )


def test_default_lengths_stay_within_the_model_s_positions(command, project):
    save_llama(project / "model", tokenizer_of(), max_position_embeddings=100)
    write_csv(project / "a.csv", [("q" * 300, "a" * 30)], "qa")
    (row,) = lines(command("inspect", "a.csv", *COLUMNS, "--model", "./model", "--tokens"))
    assert row["labels"].count(-100) == 50 and row["target"] == f" {'a' * 30}<eos>"


def test_a_run_on_conversations_predicts_and_exports_with_their_roles(command, project):
    tokenizer = tokenizer_of("gpt2", "default system")
    system = {"role": "system", "content": "Name it."}
    talks = [[system, *said("hi", "yes?", f"{n} the", f"hat {n % 2}")] for n in range(10, 22)]
    texts = [tokenizer.apply_chat_template(each, tokenize=False) for each in talks]
    save_llama(project / "model", tokenizer, texts)
    write_jsonl(project / "a.jsonl", [{"messages": each} for each in talks])
    flags = ("--model", "./model", "--method", "lora", "--epochs", 1, "--num-beams", 1)
    flags += ("--metric", "chrf")
    assert command("train", "a.jsonl", *CHAT, *flags, "--out", "run").code == 0
    assert command("predict", "run", "a.jsonl", "--out", "out.jsonl").code == 0
    predicted = [row["prediction"] for row in read_jsonl(project / "out.jsonl")]
    assert predicted == [each[-1]["content"] for each in talks]
    asked, run = [each[:-1] for each in talks], load_run("run")
    assert run.generate(asked) == run.generate([{"messages": each} for each in talks]) == predicted
    assert outputs_without_promptrig(asked, [export_run("run", "export")]) == [predicted]
    exported = type(tokenizer).from_pretrained("export")
    assert exported.apply_chat_template(talks[0]) == tokenizer.apply_chat_template(talks[0])


@pytest.mark.parametrize("declared", [True, False])
def test_a_quantised_checkpoint_is_refused_by_name(declared, command, project):
    save_llama(folder := project / "model", tokenizer_of())
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.0.mlp.up_proj.weight_scale"] = torch.tensor(0.1)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    if declared:
        scheme = {"quantization_config": {"quant_method": "fp8"}}
        write_json(folder / "config.json", read_json(folder / "config.json") | scheme)
    done = command("train", "data.csv", *COLUMNS, "--model", "./model", *UNTUNED, "--out", "run")
    assert_refused(done, "is quantised, with fp8" if declared else "quantised, as its weight")


def test_the_baseline_of_a_conversation_copies_its_question(train, project):
    rows = [
        {"messages": said("hello there", "yes?", f"is it {n}", f"is it {n}")} for n in range(12)
    ]
    write_jsonl(project / "a.jsonl", rows)
    done = train("--method", "untuned", file="a.jsonl", columns=CHAT)
    assert scores(done)["rouge2"]["baseline"] == 100
