"""What a user is told before training, unusual tokenizers, and the limits."""

import string
import tracemalloc

import pytest
import transformers
from tokenizers import normalizers

from promptrig.models.loading import load_tokenizer
from promptrig.models.refs import find_model
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import load_trained
from support.commands import COLUMNS, ROWS, assert_refused, write_csv
from support.tiny import save_tiny, tiny_tokenizer

UNTUNED = ("--method", "untuned")


def model_with(tokenizer, folder, kind="bart", **config):
    save_tiny(kind, folder, **config)
    for file in folder.glob("tokenizer*"):
        file.unlink()
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def lossy(project):
    """Like T5's, its tokenizer changes spaces and superscripts, and has no Chinese."""
    tokenizer = tiny_tokenizer("t5")
    changes = [("\n", " "), ("  ", " "), ("中", "")]
    steps = [normalizers.NFKC(), *(normalizers.Replace(*change) for change in changes)]
    tokenizer.backend_tokenizer.normalizer = normalizers.Sequence(steps)
    return model_with(tokenizer, project / "lossy", "t5")


def test_what_the_model_cannot_read_or_write_is_told_first(train, command, project, lossy):
    odd = [("a", "5 m²", ""), ("b\n  c²", "x\ny", ""), ("in 中", "x  y", ""), ("d", "é" * 99, "")]
    write_csv(project / "data.csv", [*odd, *ROWS[:16]])
    write_csv(project / "new.csv", [*odd, *ROWS[:16]])
    trained = train("--model", lossy, "--learning-rate", 1e30, "--method", "finetune")
    assert "not finite" in trained.err and "cannot write 3 of 20 targets" in trained.err
    for result in (
        train("--model", lossy, *UNTUNED),
        command("evaluate", "run", "new.csv"),
        command("inspect", "data.csv", *COLUMNS, "--model", lossy),
        command("init", "study", "--data", "data.csv", *COLUMNS, "--model", lossy),
    ):
        assert result.code == 0 and "cannot write 3 of 20 targets" in result.err
        assert "cannot read 1 of 20 sources. Its tokenizer turns 'in 中' into 'in'." in result.err
        assert "Its tokenizer turns '" in result.err.partition("cannot write")[2]
    assert "cannot write 3" in RunFolder.open(project / "run").record.data.notes[-1]
    assert "cannot" not in train(*UNTUNED).err


@pytest.mark.parametrize(
    ("target", "flags"), [("to 中 {i}", ()), ("中{many}", ("--score-labels",))]
)
def test_many_damaged_targets_are_refused_before_training(
    train, command, project, lossy, target, flags
):
    rows = [(f"ask {i}", target.format(i=i, many="中" * (i % 2)), "") for i in range(20)]
    write_csv(project / "data.csv", rows)
    for result in (
        train("--model", lossy, "--method", "lora", *flags),
        command("init", "study", "--data", "data.csv", *COLUMNS, "--model", lossy, *flags),
    ):
        assert_refused(result, "such as facebook/bart-base")
    assert not (project / "run").exists() and not (project / "study").exists()


def test_a_lost_character_is_shown_before_a_lost_space(command, project, lossy):
    write_csv(project / "data.csv", [("a", "x  y", ""), ("b", "to 中", ""), *ROWS[:18]])
    result = command("inspect", "data.csv", *COLUMNS, "--model", lossy)
    assert "2 of 20 targets. Its tokenizer turns 'to 中' into 'to'." in result.err


@pytest.mark.parametrize("metric", ["accuracy", "rouge2"])
def test_test_labels_that_training_lacks_are_shown(train, project, metric):
    write_csv(project / "test.csv", [("x", "-1", ""), ("y", "-1", ""), ("z", "1", "")])
    flags = (*UNTUNED, "--metric", metric, "--test", "test.csv")
    # These targets are free text, which is not expected to repeat.
    assert "never occurs" not in train(*flags).err
    write_csv(project / "data.csv", [(f"text {i}", i % 2, "") for i in range(20)])
    result = train(*flags)
    told = (
        "2 of 3 test rows have a label that never occurs in training: '-1'. Training has '0', '1'"
    )
    assert result.code == 0 and result.err.index(told) < result.err.index("Training untuned")


@pytest.mark.parametrize("listed", [False, True])
def test_a_checkpoints_own_special_token_is_read_and_written(train, command, project, listed):
    tokenizer = tiny_tokenizer("bart")
    tokenizer.add_tokens(["<rel>"], special_tokens=True)
    if listed:
        tokenizer.add_special_tokens({"extra_special_tokens": ["<extra_id_0>", "<rel>"]})
    model = model_with(tokenizer, project / "model", vocab_size=len(tokenizer))
    write_csv(project / "data.csv", [(f"{c}<rel>", "x<rel>y", "") for c in string.ascii_lowercase])
    flags = ("--method", "finetune", "--epochs", 10, "--learning-rate", 0.01, "--num-beams", 1)
    train("--model", model, *flags)
    assert command("predict", "run", stdin=b"a<rel>").out == "x<rel>y\n"
    loaded = load_trained(RunFolder.open(project / "run"))
    (tokens,) = loaded.tokenizer.sources(["<rel></s>"])
    assert tokens[1] == len(tokenizer) - 1 and len(tokens) == 1 + 1 + len("</s>") + 1
    assert loaded.tokenizer.decode([tokenizer.encode("a<extra_id_0><rel><mask>")]) == ["a<rel>"]
    command("export", "run", "export")
    exported = transformers.AutoTokenizer.from_pretrained(project / "export")
    assert exported.encode("<rel></s>") == tokens.tolist()
    assert exported.decode(tokens, skip_special_tokens=True) == "<rel></s>"


def test_a_chat_templates_tokens_stay_special(project):
    tokenizer = tiny_tokenizer("llama")
    tokenizer.add_tokens(["<turn>", "<|user|>", "<rel>"], special_tokens=True)
    tokenizer.chat_template += "<turn>"
    folder = model_with(tokenizer, project / "model", "llama", vocab_size=len(tokenizer))
    loaded = load_tokenizer(find_model(str(folder)))
    assert loaded.decode(loaded.encode("<turn><|user|><rel>"), skip_special_tokens=True) == "<rel>"


def test_bart_trains_with_berts_tokenizer(train, project):
    letters = string.ascii_lowercase + string.digits
    symbols = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    tokenizer = transformers.BertTokenizer(vocab={s: i for i, s in enumerate(symbols)})
    model = model_with(tokenizer, project / "model", vocab_size=len(symbols))
    assert train("--model", model, "--method", "lora").code == 0
    (tokens,) = load_trained(RunFolder.open(project / "run")).tokenizer.sources(["a b"])
    assert tokens.tolist() == tokenizer.encode("a b")


def test_a_token_past_the_embeddings_is_refused_only_where_it_is_used(train, command, project):
    tokenizer = tiny_tokenizer("bart")
    tokenizer.add_tokens(["sell"])
    model, count = model_with(tokenizer, project / "model"), len(tokenizer) - 1
    cause = f"'sell' (id {count}), which is past the model's {count} embeddings"
    assert train("--model", model).code == 0
    assert_refused(command("predict", "run", stdin=b"sell it"), cause)
    write_csv(project / "sell.csv", [(f"sell {i}", "x", "") for i in range(9)])
    # It would diverge, so the test file is checked before training.
    diverging = ("--model", model, "--method", "finetune", "--learning-rate", 1e30)
    assert_refused(train(*diverging, "--test", "sell.csv"), cause)
    assert_refused(train("--model", model, file="sell.csv"), cause)
    assert_refused(
        train("--model", model, "--method", "prompt_text", "--initial-text", "sell"), cause
    )
    assert_refused(
        command("init", "study", "--data", "sell.csv", *COLUMNS, "--model", model), cause
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--num-beams", 20_000), "the model's vocabulary sets a limit of 13"),
        (("--num-beams", 10**6), "--num-beams: should be less than or equal to 100000"),
        (("--epochs", 10**12), "--epochs: 1,000,000,000,000 is past the limit of 10,000,000"),
        (("--devices-per-run", 10**6), "--devices-per-run: should be less than or equal to 128"),
    ],
)
def test_a_setting_past_its_limit_is_refused_before_training(train, monkeypatch, flags, cause):
    monkeypatch.setattr("promptrig.runs.runner.train", pytest.fail)
    assert_refused(train(*flags), cause)


def test_every_number_of_beams_up_to_the_limit_works(train, command, monkeypatch):
    limit = len(tiny_tokenizer("bart")) // 2
    assert train(*UNTUNED, "--num-beams", limit).code == 0
    assert_refused(command("predict", "run", "--num-beams", limit + 1, stdin=b"a"), f"of {limit}.")
    monkeypatch.setattr("promptrig.runs.model.total_memory", lambda _: 100_000)
    assert_refused(command("predict", "run", stdin=b"a"), "memory sets a limit")


def test_a_long_field_costs_a_few_copies_of_itself(train, project, monkeypatch):
    size, seen = 10_000_000, []
    call = transformers.PreTrainedTokenizerBase.__call__

    def measured(self, **arguments):
        seen.extend(map(len, arguments.get("text") or arguments["text_target"]))
        return call(self, **arguments)

    monkeypatch.setattr(transformers.PreTrainedTokenizerBase, "__call__", measured)
    monkeypatch.setattr("promptrig.evaluation.metrics.MAX_CHARACTERS_SCORED", 1000)
    train(*UNTUNED)
    write_csv(project / "test.csv", [("so " * (size // 3), "so what", "")])
    tracemalloc.start()
    try:
        result = train(*UNTUNED, "--test", "test.csv", "--max-source-length", 20)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.code == 0 and "1 test sources" in result.err
    assert peak < 15 * size and max(seen) <= 100 * 512
