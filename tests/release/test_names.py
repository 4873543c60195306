"""Every name that a release gave its users still exists."""

import shutil

import pytest

import promptrig
from release import usage

ROOT = usage.HERE.parents[1]
NAMES = usage.read_json(usage.HERE / "fixtures/0.1.0/names.json")
LATER_NAMES = usage.read_json(usage.HERE / "fixtures/0.2.0/names.json")
# Every key of docs/settings.md that may stand under `overrides`, with a valid value.
RUN_SETTINGS = {
    "prompt_length": 3,
    "prompt_position": "both",
    "learning_rate": 0.01,
    "scheduler": "none",
    "warmup": "10%",
    "batch_size": 4,
    "epochs": 2,
    "num_beams": 2,
    "backbone": usage.BART,
    "precision": "fp32",
    "compile": False,
    "max_source_length": 16,
    "max_target_length": 10,
    "max_new_tokens": 8,
    "min_new_tokens": 2,
    "length_penalty": 0.5,
    "micro_batch_size": 2,
    "gradient_checkpointing": True,
    "devices_per_run": 1,
    "spc_learning_rate": 0.001,
    "weight_decay": 0.01,
    "max_gradient_norm": 2.0,
    "backbone_dropout": True,
    "lora_rank": 2,
    "metric": "rougeL",
    "validations_per_epoch": 2,
    "patience": 1,
    "train_share": 0.5,
    "validation_share": 0.5,
    "transfer_steps": 2,
    "transfer_learning_rate": 0.001,
}
ROWS = {"train_rows": 20, "validation_rows": 4, "test_rows": 4}


@pytest.fixture(params=[NAMES, LATER_NAMES], ids=["0.1.0", "0.2.0"])
def names(request):
    return request.param


def test_the_python_names(names):
    assert [name for name in names["python"] if not hasattr(promptrig, name)] == []


def test_each_command_and_its_flags(names):
    lost = {name: set(flags) - set(usage.flags(name)) for name, flags in names["commands"].items()}
    assert {name: flags for name, flags in lost.items() if flags} == {}


def test_the_keys_of_params_yaml(files, tmp_path, names):
    assert set(names["params"]) - set(usage.params_keys(ROOT / "params.yaml")) == set()
    usage.command("init", tmp_path / "new", "--model", usage.BART)
    written = usage.params_keys(tmp_path / "new/params.yaml")
    assert set(names["workspace_params"]) - set(written) == set()


def test_every_dvc_stage_keeps_its_name_and_outputs(files, tmp_path, names):
    stages = usage.dvc_outputs(ROOT / "dvc.yaml", ROOT / "params.yaml", tmp_path / "project")
    lost = {name: set(outs) - set(stages.get(name, ())) for name, outs in names["stages"].items()}
    assert {name: outs for name, outs in lost.items() if outs} == {}


def test_an_old_params_yaml_that_sets_every_key_is_planned(files, tmp_path):
    shutil.copytree(ROOT / "stages", tmp_path / "stages")
    for file in (ROOT / "dvc.yaml", files / "params.yaml", files / "data.csv"):
        shutil.copy(file, tmp_path)
    revision = (files / "hub/models--tiny--bart/refs/main").read_text()
    task = {"file": "data.csv", "source": "text", "target": "reversed", "domain": "desk"}
    usage.edit_params(
        tmp_path,
        own_tasks={"mine": task | ROWS | {"metric": "accuracy", "backbone": usage.BART}},
        overrides={"own": {"all": RUN_SETTINGS | {"backbone_revision": revision}}},
        data_overrides={"qrecc": ROWS | {"history_only": True}, "analogy": {"sentence_rows": 4}},
    )
    usage.shell(tmp_path, "dvc init --no-scm -q && dvc repro plan")
    planned = {file.stem for file in tmp_path.glob("results/demo/plan/*.json")}
    assert {*NAMES["stages"], "train_own@mine-spc_lora-0"} - planned == {"plan"}
