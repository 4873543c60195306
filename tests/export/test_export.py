"""An export, loaded by its own README's code where promptrig cannot be imported."""

import pytest

from promptrig import UserError, export_run, load_run
from support.engine import KINDS, SOURCES, TARGETS, outputs_without_promptrig, prepare, run, spec_of

PAIRS = list(zip(SOURCES, TARGETS, strict=True))
TEXTS = [*SOURCES, "never seen", "far too long " * 9, "spells </s> and <mask>"]
METHODS = ("finetune", "lora", "prompt_encoder", "prefix_decoder")
EXPORTED = [
    *((kind, method, 3) for kind in KINDS for method in METHODS),
    ("bart", "prefix_decoder", 1),
    ("gpt2", "causal", 1),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("data"), PAIRS)


@pytest.fixture(scope="module")
def texts_of(data, tmp_path_factory):
    """For each case: our outputs, and the export's. One process loads all, as imports are slow."""
    ours, folders = [], []
    for kind, method, num_beams in EXPORTED:
        folder = tmp_path_factory.mktemp(method)
        settings = {"learning_rate": 0.01, "epochs": 2, "num_beams": num_beams}
        run(spec_of(kind, method, spc=kind != "gpt2", **settings), data, folder / "run")
        ours.append(load_run(folder / "run", "cpu").generate(TEXTS))
        folders.append(export_run(folder / "run", folder / "export"))
    theirs = outputs_without_promptrig(TEXTS, folders)
    return dict(zip(EXPORTED, zip(ours, theirs, strict=True), strict=True))


@pytest.mark.parametrize("case", EXPORTED, ids=str)
def test_an_export_gives_the_same_text(case, texts_of):
    ours, theirs = texts_of[case]
    assert theirs == ours
    assert len(set(ours)) > 1


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("prompt_decoder", "no prompt on the decoder.*load_run"),
        ("prompt_both", "no prompt on the decoder.*load_run"),
        ("prefix_encoder", "no prefix on the encoder.*load_run"),
        ("prefix_both", "no prefix on the encoder.*load_run"),
        ("untuned", "trained nothing"),
    ],
)
def test_what_peft_would_run_differently_is_refused(method, reason, data, tmp_path):
    run(spec_of("t5", method), data, tmp_path / "run")
    with pytest.raises(UserError, match=reason):
        export_run(tmp_path / "run", tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_a_run_whose_weights_were_not_kept_is_refused(data, tmp_path):
    run(spec_of("t5", "finetune"), data, tmp_path / "run", keep_weights=False)
    with pytest.raises(UserError, match="keep_weights"):
        export_run(tmp_path / "run", tmp_path / "export")


def test_an_export_replaces_nothing(data, tmp_path):
    run(spec_of("t5", "lora"), data, tmp_path / "run")
    before = sorted(tmp_path.rglob("*"))
    for taken in (tmp_path / "run", tmp_path / "run" / "run.json"):
        with pytest.raises(UserError, match="Name a new folder"):
            export_run(tmp_path / "run", taken)
    assert sorted(tmp_path.rglob("*")) == before
