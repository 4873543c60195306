"""An export, loaded by its own README's code where promptrig cannot be imported."""

import re
import shutil
import sys
from unittest.mock import patch

import pytest

from promptrig import UserError, export_run, load_run
from support.engine import (
    KINDS,
    SOURCES,
    TARGETS,
    backbone,
    outputs_without_promptrig,
    prepare,
    run,
    spec_of,
)

PAIRS = list(zip(SOURCES, TARGETS, strict=True))
TEXTS = [*SOURCES, "never seen", "far too long " * 9, "spells </s> and <mask>"]
METHODS = ("finetune", "lora", "prompt_encoder", "prefix_decoder")
EXPORTED = [
    *((kind, method, 3) for kind in KINDS for method in METHODS),
    ("bart", "prefix_decoder", 1),
    ("gpt2", "causal", 1),
    *((kind, method, 3) for kind in KINDS for method in ("prompt_decoder", "prompt_both")),
    ("bart", "prompt_decoder", 1),
    ("t5", "untuned", 1),
    ("gpt2", "few_shot", 1),
    ("bart", "lora", "merged"),
    ("llama", "lora", "merged"),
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
        merge, trains = num_beams == "merged", method not in ("untuned", "few_shot")
        settings = {
            "learning_rate": 0.01,
            "epochs": 2 if trains else 0,
            "num_beams": 1 if merge else num_beams,
        }
        run(spec_of(kind, method, spc=trains and kind != "gpt2", **settings), data, folder / "run")
        ours.append(load_run(folder / "run", "cpu").generate(TEXTS))
        folders.append(export_run(folder / "run", folder / "export", merge=merge))
    theirs = outputs_without_promptrig(TEXTS, folders)
    return dict(zip(EXPORTED, zip(ours, theirs, strict=True), strict=True))


@pytest.mark.parametrize("case", EXPORTED, ids=str)
def test_an_export_gives_the_same_text(case, texts_of):
    ours, theirs = texts_of[case]
    assert theirs == ours
    assert len(set(ours)) > 1


def test_what_peft_would_run_differently_is_refused_and_mlflow_takes_it(data, tmp_path):
    model = shutil.copytree(backbone("t5"), tmp_path / "model")
    run(spec_of("t5", "prefix_both", backbone=str(model)), data, tmp_path / "run")
    with pytest.raises(UserError, match=r"no prefix on the encoder.*--format mlflow"):
        export_run(tmp_path / "run", tmp_path / "export")
    assert not (tmp_path / "export").exists()
    expected = load_run(tmp_path / "run", "cpu").generate(TEXTS)
    folder = export_run(tmp_path / "run", tmp_path / "export", format="mlflow")
    shutil.rmtree(model)
    assert not list(folder.glob("data/**/*.jsonl"))
    names = {"folder": folder, "texts": [{"source": text} for text in (" ", *TEXTS)]}
    with patch("sys.path", sys.path.copy()):
        exec(
            re.search("```python(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1], names
        )
    assert names["outputs"] == ["", *expected]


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
