"""Loading a backbone starts no download of its own, whatever the environment says."""

import os
import shutil
from unittest.mock import Mock

import torch
from huggingface_hub import constants
from safetensors.torch import load_file
from transformers import modeling_utils

from promptrig.models.loading import NO_CONVERSION, load_backbone
from promptrig.models.refs import ModelRef
from support.engine import backbone

COMMIT = "a" * 40


def test_bin_weights_start_no_conversion(tmp_path, monkeypatch):
    repository = tmp_path / "models--team--old"
    folder = shutil.copytree(backbone("t5"), repository / "snapshots" / COMMIT)
    weights = load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    # The files come from the cache, while the code that converts believes itself to be online.
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(modeling_utils, "is_offline_mode", lambda: False)
    monkeypatch.setattr(modeling_utils, "has_file", lambda *_, **__: False)
    monkeypatch.setattr(modeling_utils, "Thread", thread := Mock())
    monkeypatch.delenv(NO_CONVERSION, raising=False)
    model = load_backbone(ModelRef("team/old", COMMIT, "t5"))
    assert torch.equal(model.shared.weight, weights["shared.weight"])
    assert not thread.called and NO_CONVERSION not in os.environ
    type(model).from_pretrained("team/old", revision=COMMIT)
    assert thread.called
