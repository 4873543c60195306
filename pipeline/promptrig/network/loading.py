"""Backbones and their tokenizers, from the hub or a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import transformers

from promptrig.config.checkpoints import Checkpoint, unavailable
from promptrig.errors import UserError

CLASSES = {
    "bart": "BartForConditionalGeneration",
    "t5": "T5ForConditionalGeneration",
    "gpt2": "GPT2LMHeadModel",
}
NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"


def load_backbone(checkpoint: Checkpoint) -> Any:
    transformers.logging.disable_progress_bar()
    model_class = getattr(transformers, CLASSES[checkpoint.architecture])
    # On a GPU, transformers would fetch unpinned kernels from the hub, and fail when offline.
    options = {"dtype": torch.float32, "use_kernels": False, "output_loading_info": True}
    with _without_conversion():
        model, report = _load(model_class, checkpoint, **options)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{checkpoint.name} lacks {len(missing)} weights, such as {missing[0]}.")
    return model


@cache
def load_tokenizer(checkpoint: Checkpoint) -> Any:
    tokenizer = _load(transformers.AutoTokenizer, checkpoint)
    # Given no files, transformers makes a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise UserError(f"{checkpoint.name} has no tokenizer files.")
    return tokenizer


@contextmanager
def _without_conversion() -> Iterator[None]:
    """Given only .bin weights, transformers would download a converted copy in the background."""
    before = os.environ.get(NO_CONVERSION)
    os.environ[NO_CONVERSION] = "1"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(NO_CONVERSION, None)
        else:
            os.environ[NO_CONVERSION] = before


def _load(loader: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    revision = None if checkpoint.is_folder else checkpoint.revision
    try:
        return loader.from_pretrained(checkpoint.name, revision=revision, **options)
    except Exception as error:
        raise unavailable(checkpoint.name, error) from error
