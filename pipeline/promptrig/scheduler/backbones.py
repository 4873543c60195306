"""Download a run's model, and count its trainable parameters, without loading any weights.

A cluster's login node may not have the memory to load them.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.files import read_json
from promptrig.models.loading import auto_class, load_tokenizer
from promptrig.models.refs import find_model, unavailable
from promptrig.runs.model import attach_method
from promptrig.specs import ModelSpec, RunSpec

# In transformers' order of preference. A model's repository often has several of them.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def fetch(spec: RunSpec) -> None:
    """Download the files that a run loads, so that it needs no network."""
    ref = find_model(spec.backbone, spec.backbone_revision)
    load_tokenizer(ref)
    if not ref.is_folder:
        try:
            fetch_weights(partial(hf_hub_download, ref.name, revision=ref.revision))
        except Exception as error:  # The hub client's errors share no narrower base.
            raise unavailable(ref.name, error) from error


def fetch_weights(download: Callable[[str], str]) -> None:
    """Download the weights in the first format that the repository has, with all their shards."""
    not_found = []
    for name in WEIGHT_FILES:
        try:
            path = Path(download(name))
        except EntryNotFoundError as error:
            not_found.append(error)
            continue
        shards = read_json(path)["weight_map"].values() if path.suffix == ".json" else ()
        for shard in sorted(set(shards)):
            download(shard)
        return
    raise not_found[0]


def trained_weights(spec: RunSpec) -> int | None:
    """The number of trainable parameters. None, with a warning, if the model is unavailable."""
    model_spec = ModelSpec(
        **spec.model_dump(include={*ModelSpec.model_fields, *(spec.model_extra or ())})
    )
    try:
        return _count_trainable(spec.backbone, spec.backbone_revision, model_spec)
    except UserError as error:
        raise UserError(f"{spec.name}: {error}") from error


@cache
def _count_trainable(name: str, revision: str | None, model_spec: ModelSpec) -> int | None:
    if (config := _load_config(name, revision)) is None:
        return None
    with torch.device("meta"):
        backbone = auto_class(find_model(name, revision)).from_config(config)
        return attach_method(backbone, model_spec).parameter_counts().trainable


@cache
def _load_config(name: str, revision: str | None) -> Any:
    try:
        ref = find_model(name, revision)
    except UserError as error:
        say(f"Warning: {error}")
        return None
    pinned = None if ref.is_folder else ref.revision
    return transformers.AutoConfig.from_pretrained(ref.name, revision=pinned)
