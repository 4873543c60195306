"""Every name that release 0.1.0 gave its users still exists."""

import shutil

import pytest

import promptrig
from release import usage

ROOT = usage.HERE.parents[1]
NAMES = usage.read_json(usage.HERE / "fixtures/names.json")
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


def test_the_python_names():
    assert [name for name in NAMES["python"] if not hasattr(promptrig, name)] == []


@pytest.mark.parametrize("name", NAMES["commands"])
def test_each_command_and_its_flags(name):
    assert set(NAMES["commands"][name]) - set(usage.flags(name)) == set()


def test_the_keys_of_params_yaml(files, tmp_path):
    assert set(NAMES["params"]) - set(usage.params_keys(ROOT / "params.yaml")) == set()
    usage.command("init", tmp_path / "new", "--model", usage.BART)
    written = usage.params_keys(tmp_path / "new/params.yaml")
    assert set(NAMES["workspace_params"]) - set(written) == set()


def test_every_dvc_stage_keeps_its_name_and_outputs(files, tmp_path):
    stages = usage.dvc_outputs(ROOT / "dvc.yaml", files / "params.yaml", tmp_path / "project")
    lost = {name: set(outs) - set(stages.get(name, ())) for name, outs in NAMES["stages"].items()}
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
