"""Cached models load without the hub. Offline, each question to it is retried for 23 seconds."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from huggingface_hub import constants, try_to_load_from_cache

from promptrig.config.checkpoints import Checkpoint
from promptrig.errors import UserError

WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def cache_first(load: Callable[[Checkpoint], Any], checkpoint: Checkpoint) -> Any:
    """A commit's files never change, so the hub could only give the same ones."""
    if not checkpoint.is_folder and not constants.HF_HUB_OFFLINE and _has_weights(checkpoint):
        constants.HF_HUB_OFFLINE = True
        try:
            with suppress(UserError):  # The cache lacks a file after all.
                return load(checkpoint)
        finally:
            constants.HF_HUB_OFFLINE = False
    return load(checkpoint)


def _has_weights(checkpoint: Checkpoint) -> bool:
    """They are fetched last, so without them the tokenizer may be there only in part."""
    names = [name + ending for name in WEIGHTS for ending in ("", ".index.json")]
    found = (
        try_to_load_from_cache(checkpoint.name, n, revision=checkpoint.revision) for n in names
    )
    return any(isinstance(path, str) for path in found)
