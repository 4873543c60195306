"""What a model reads with a template, a chat template and examples in context."""

import io
import json

import pytest
import sentencepiece
import transformers

from promptrig import UserError, export_run, load_run
from promptrig.record import Context
from promptrig.runs.model import build_model
from support.engine import (
    SOURCES,
    TARGETS,
    assert_close,
    backbone,
    batch_of,
    build,
    outputs_without_promptrig,
    prepare,
    run,
    spec_of,
)
from support.tiny import save_tiny

TEMPLATE = "Rewrite: {question}\nHistory: {history}\nAnswer:"
ROW = {"question": "Who {history}?", "history": "a cat"}
FILLED = "Rewrite: Who {history}?\nHistory: a cat\nAnswer:"


def chat_tokens(kind, *texts):
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone(kind))
    return tokenizer.apply_chat_template(turns, add_generation_prompt=len(texts) % 2 == 1)[
        "input_ids"
    ]


def seen(loaded, source):
    return loaded.tokenizer.decode(loaded.tokenizer.sources([source]), special=True)[0]


@pytest.fixture(scope="module")
def chat():
    return build("llama", "untuned", template=TEMPLATE, max_source_length=70)


def test_an_instruct_model_reads_and_answers_in_its_chat_template(chat):
    (source,), (target,) = batch_of(chat, [ROW], ["yes"])
    assert source.tolist() == chat_tokens("llama", FILLED)
    # Only the line break after the turn's end is left out.
    assert [*source, *target] == chat_tokens("llama", FILLED, "yes")[:-1]


@pytest.mark.parametrize(
    ("kind", "text"),
    [("llama", f"<s>{FILLED}"), ("qwen2", FILLED), ("t5", f"{FILLED}</s>")],
)
def test_without_a_chat_template_a_model_reads_the_template_alone(kind, text):
    loaded = build(kind, "untuned", template=TEMPLATE, max_source_length=70, chat_template=False)
    assert seen(loaded, ROW) == text


def test_truncation_shortens_the_longest_field_and_keeps_the_cue(chat):
    text = seen(chat, {"question": "Who?", "history": "x" * 10_000})
    assert text.startswith("<s>u:Rewrite: Who?\nHistory: xxx")
    assert text.endswith("x\nAnswer:<mask>\n<s>a:")
    assert len(chat.tokenizer.sources([{"question": "Who?", "history": "x" * 99}])[0]) == 70


def test_any_data_fits_and_stays_text(chat):
    # `make gpu-check` collects this folder on a node without hypothesis.
    from hypothesis import given, settings
    from hypothesis import strategies as st

    special = transformers.AutoTokenizer.from_pretrained(backbone("llama")).all_special_ids
    expected = [t for t in chat_tokens("llama", "a") if t in special]

    @settings(max_examples=40)
    @given(st.lists(st.text(max_size=30) | st.sampled_from(["<mask>", "<s>a:", "{{", "</s>"])))
    def check(parts):
        (tokens,) = chat.tokenizer.sources([{"question": "".join(parts), "history": "</s>"}])
        assert len(tokens) <= 70
        assert [t for t in tokens if t in special] == expected

    check()


def test_a_template_that_leaves_no_room_is_refused():
    with pytest.raises(UserError, match="leaves the data no room"):
        build("llama", "untuned", template=TEMPLATE, max_source_length=20)


def test_examples_in_context_are_earlier_turns_or_paragraphs():
    examples = Context(examples=[("one", "1"), ("two", "2")])
    chat, plain = (
        build_model(spec_of(kind, "few_shot", template="Q: {source}\nA:"), examples)
        for kind in ("llama", "qwen2")
    )
    turns = ("Q: one\nA:", "1", "Q: two\nA:", "2", "Q: six\nA:")
    assert chat.tokenizer.sources(["six"])[0].tolist() == chat_tokens("llama", *turns)
    assert seen(plain, "six") == "Q: one\nA: 1\n\nQ: two\nA: 2\n\nQ: six\nA:"


def test_a_few_shot_run_keeps_its_examples_and_trains_nothing(tmp_path):
    pairs = list(zip(SOURCES, TARGETS, strict=True))
    data = prepare(tmp_path / "data", pairs[:4], test=pairs[4:])
    trained = run(spec_of("llama", "few_shot"), data, tmp_path / "run")
    shown = [tuple(pair) for pair in trained.record.context.examples]
    assert len(shown) == 2
    assert set(shown) < set(pairs[:4])
    assert trained.record.parameters.trainable == 0
    expected = [row["prediction"] for row in trained.predictions()]
    assert load_run(trained.path, "cpu").generate(SOURCES[4:]) == expected


def test_an_export_picks_the_same_label_without_promptrig(tmp_path):
    labels = ["no", "no way", "yes", "so", "hm", "oh"]
    data = prepare(tmp_path / "data", list(zip(SOURCES, labels, strict=True)))
    options = {"score_labels": True, "metric": "accuracy", "epochs": 15, "learning_rate": 0.02}
    ours, folders = [], []
    for kind, template in (("llama", "Label: {source}"), ("bart", None)):
        trained = run(spec_of(kind, "lora", template=template, **options), data, tmp_path / kind)
        ours.append([row["prediction"] for row in trained.predictions()])
        folders.append(export_run(trained.path, tmp_path / f"{kind}-export"))
    assert outputs_without_promptrig(SOURCES, folders) == ours
    assert all(len(set(answers)) > 1 and set(answers) <= set(labels) for answers in ours)


def test_marian_s_own_tokenizer_reads_targets_in_their_language(tmp_path):
    """It has a SentencePiece model for each side."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>"]
    for side, texts in (("source", SOURCES), ("target", TARGETS)):
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts * 9),
            model_writer=(trained := io.BytesIO()),
            vocab_size=40,
            model_type="bpe",
            minloglevel=2,
        )
        (tmp_path / f"{side}.spm").write_bytes(trained.getvalue())
        model = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
        pieces += model.id_to_piece(list(range(40)))
    vocabulary = {piece: n for n, piece in enumerate(dict.fromkeys(pieces))}
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    files = (str(tmp_path / name) for name in ("source.spm", "target.spm", "vocab.json"))
    tokenizer, folder = transformers.MarianTokenizer(*files), save_tiny("marian", tmp_path / "m")
    for path in folder.glob("tokenizer*"):
        path.unlink()
    tokenizer.save_pretrained(folder)
    loaded = build("marian", "untuned", backbone=str(folder))
    (source,), (target,) = batch_of(loaded, SOURCES[:1], TARGETS[:1])
    inputs = tokenizer(SOURCES[:1], text_target=TARGETS[:1], return_tensors="pt")
    logits = loaded.model.teacher_force([source], [target])[0]
    assert_close(logits, loaded.model.backbone(**inputs).logits[0])
    assert loaded.tokenizer.decode([target]) == TARGETS[:1]
