"""What only real checkpoints show. CI downloads them, and elsewhere `make repro` does."""

import pytest

from promptrig import export_run, load_run
from promptrig.models.revisions import PINNED
from support.engine import outputs_without_promptrig, prepare, run, spec_of
from support.requirements import require_model

pytestmark = pytest.mark.slow

BART, T5, FLAN = "facebook/bart-base", "google-t5/t5-small", "google/flan-t5-small"
TEXTS = [
    "Walruses sleep on the ice.",
    "Nobody knew the way to the harbour.",
    "the dog : of the dog :: the cat : of the dog",
    "Why is n't it here , then ?",
]


def train(name, method, folder, **settings):
    require_model(name, PINNED[name][1])
    model = {"backbone": name, "backbone_revision": PINNED[name][1], "max_new_tokens": 16}
    data = prepare(folder / "data", list(zip(TEXTS, TEXTS, strict=True)))
    return run(
        spec_of("bart", method, prompt_start="vocab", **model, **settings), data, folder / "r"
    )


def test_a_copy_keeps_its_first_word_behind_a_decoder_prompt(tmp_path):
    done = train(BART, "prompt_decoder", tmp_path, epochs=8, learning_rate=0.01)
    assert [row["prediction"] for row in done.predictions()] == TEXTS


def test_a_run_says_how_many_texts_t5_cannot_read(tmp_path, capsys):
    trained = load_run(train(T5, "untuned", tmp_path).path)
    trained.generate(["plain", "{braces}", "the end </s>", "\u4e24"])
    assert "cannot read or write: 3 given sources" in capsys.readouterr().err


def test_exports_give_the_same_text(tmp_path):
    cases = [(BART, "finetune"), (BART, "prefix_decoder"), (T5, "lora"), (FLAN, "finetune")]
    runs = [train(*case, tmp_path / str(i), num_beams=2) for i, case in enumerate(cases)]
    folders = [export_run(done.path, done.path.parent / "export") for done in runs]
    texts = [*TEXTS, "Text may spell </s> or <mask>."]
    ours = [load_run(done.path, "cpu").generate(texts) for done in runs]
    assert outputs_without_promptrig(texts, folders) == ours
