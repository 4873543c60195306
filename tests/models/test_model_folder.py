"""A model folder is known by the files that transformers loads from it."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest
import transformers
from safetensors.torch import load_file, save_file

from promptrig import load_run
from promptrig.cli.standalone import resolve
from promptrig.config.params import OwnTask
from promptrig.errors import UserError
from promptrig.models.refs import find_model
from promptrig.record import RunRecord
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import build_model
from support.engine import SOURCES, TARGETS, backbone, prepare, run, spec_of
from support.stages import at_step

OTHERS = ("README.md", "LICENSE", "notes.txt", "eval_results.json", "training_args.bin")
OTHERS += (
    "trainer_state.json",
    "optimizer.pt",
    "tf_model.h5",
    ".gitattributes",
    "onnx/config.json",
)
TASK = OwnTask(file="data.csv", source="q", target="a")
CHANGED = "not those that this run used"


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(backbone("bart"), tmp_path / "model")


@pytest.fixture
def train(model, tmp_path):
    def call(**settings):
        data = prepare(tmp_path / "data", list(zip(SOURCES, TARGETS, strict=True)))
        spec = spec_of("bart", "lora", backbone=str(model), epochs=1, **settings)
        return run(spec, data, tmp_path / "run")

    return call


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / name).open("a") as stream:
            stream.write(" ")


def change_weights(model):
    weights = {name: 2 * each for name, each in load_file(model / "model.safetensors").items()}
    save_file(weights, model / "other", {"format": "pt"})
    (model / "other").replace(model / "model.safetensors")


def release_hash(folder):
    """As release 0.1.0 computed it."""
    files = (path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    digests = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def test_other_files_may_come_and_go_but_the_weights_may_not_change(model, train):
    add(model, "README.md")
    done = train()
    (model / "README.md").unlink()
    add(model, *OTHERS[1:])
    expected = [row["prediction"] for row in done.predictions()]
    assert load_run(done.path, "cpu").generate(SOURCES) == expected
    change_weights(model)
    with pytest.raises(UserError, match=CHANGED):
        load_run(done.path, "cpu")


def test_every_file_that_transformers_names_changes_the_hash(tmp_path):
    names = {"config.json", "generation_config.json", "pytorch_model.bin", "model.safetensors"}
    names |= {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}
    names |= {"chat_template.jinja", "additional_chat_templates/tools.jinja"}
    for source in Path(transformers.__file__).parent.glob("models/*/tokenization_*.py"):
        for table in re.findall(r"VOCAB_FILES_NAMES = \{(.*?)\}", source.read_text(), re.DOTALL):
            names.update(re.findall(r':\s*"([^"]+)"', table))
    assert {"source.spm", "merges.txt"} <= names
    (tmp_path / "config.json").write_text('{"model_type": "bart"}')
    index = {"weight_map": {"shared.weight": "part-1.pt"}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    for name in (*sorted(names), "part-1.pt"):
        before = find_model(str(tmp_path)).revision
        add(tmp_path, name)
        assert find_model(str(tmp_path)).revision != before, name


def test_a_hash_that_the_release_recorded_still_names_the_model(model):
    add(model, "README.md", "trainer_state.json", "additional_chat_templates/tools.jinja")
    recorded = release_hash(model)
    add(model, "LICENSE")
    assert find_model(str(model), recorded).revision == recorded
    change_weights(model)
    with pytest.raises(UserError, match=CHANGED):
        find_model(str(model), recorded)


def test_a_readme_retrains_nothing(model):
    before = resolve(TASK, "lora", str(model), {"seed": 0}, None)
    add(model, "README.md")
    assert resolve(TASK, "lora", str(model), {"seed": 0}, None) == before
    change_weights(model)
    assert resolve(TASK, "lora", str(model), {"seed": 0}, None) != before


def test_training_starts_from_a_run_of_the_release_whose_model_has_moved(model):
    add(model, "README.md")
    used = {"model": "/where/it/was", "model_revision": release_hash(model)}
    record = RunRecord(key="", config=spec_of("bart", "lora"), provenance=used)
    spec = resolve(TASK, "lora", str(model), {"seed": 0}, RunFolder(Path(), record))
    assert find_model(spec.backbone, spec.backbone_revision).revision == used["model_revision"]


def test_each_load_checks_the_folder_again(model):
    pinned = find_model(str(model)).revision
    spec = spec_of("bart", "lora", backbone=str(model), backbone_revision=pinned)
    build_model(spec)
    change_weights(model)
    with pytest.raises(UserError, match=CHANGED):
        build_model(spec)


@pytest.mark.parametrize("pinned", [True, False])
def test_a_model_that_changes_in_mid_run_leaves_no_run(pinned, model, train, monkeypatch, tmp_path):
    at_step(monkeypatch, 1, lambda: change_weights(model))
    revision = find_model(str(model)).revision if pinned else None
    with pytest.raises(UserError, match=CHANGED):
        train(precision="bf16", backbone_revision=revision)
    assert not (tmp_path / "run").exists()
