"""Backbones and their tokenizers, from the hub or a folder."""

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


def load_backbone(checkpoint: Checkpoint) -> Any:
    transformers.logging.disable_progress_bar()
    model_class = getattr(transformers, CLASSES[checkpoint.architecture])
    model, report = _load(model_class, checkpoint, dtype=torch.float32, output_loading_info=True)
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


def _load(loader: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    revision = None if checkpoint.is_folder else checkpoint.revision
    try:
        return loader.from_pretrained(checkpoint.name, revision=revision, **options)
    except Exception as error:
        raise unavailable(checkpoint.name, error) from error
