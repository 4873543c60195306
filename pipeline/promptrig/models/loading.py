"""Loading backbones and their tokenizers, from the hub or a folder."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
import transformers
from huggingface_hub import constants, try_to_load_from_cache

from promptrig.errors import UserError
from promptrig.models.added_tokens import with_task_tokens_as_text
from promptrig.models.refs import ModelRef, unavailable

NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"


def auto_class(ref: ModelRef) -> Any:
    if ref.architecture.decoder_only:
        return transformers.AutoModelForCausalLM
    return transformers.AutoModelForSeq2SeqLM


def load_backbone(ref: ModelRef, as_stored: bool = False) -> Any:
    """In fp32, or in the type of its files, which for most large models is half the size."""
    transformers.logging.disable_progress_bar()
    # On a GPU, transformers would fetch unpinned kernels from the hub, and fail when offline.
    options: dict[str, Any] = {"use_kernels": False, "output_loading_info": True}
    options["dtype"] = "auto" if as_stored else torch.float32
    with _without_conversion():
        model, report = _load(auto_class(ref), ref, **options)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{ref.name} lacks {len(missing)} weights, such as {missing[0]}.")
    return model


def load_config(ref: ModelRef) -> Any:
    return _load(transformers.AutoConfig, ref)


@cache
def load_tokenizer(ref: ModelRef) -> Any:
    tokenizer = _load(transformers.AutoTokenizer, ref)
    # Given no files, transformers makes a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise UserError(f"{ref.name} has no tokenizer files.")
    return with_task_tokens_as_text(tokenizer)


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


def _load(loader: Any, ref: ModelRef, **options: Any) -> Any:
    revision = None if ref.is_folder else ref.revision
    try:
        return loader.from_pretrained(
            ref.name, revision=revision, trust_remote_code=False, **options
        )
    except Exception as error:
        raise unavailable(ref.name, error) from error


WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def cache_first(load: Callable[[ModelRef], Any], ref: ModelRef) -> Any:
    """A commit's files never change, so the hub could only give the same ones."""
    if not ref.is_folder and not constants.HF_HUB_OFFLINE and _has_weights(ref):
        constants.HF_HUB_OFFLINE = True
        try:
            with suppress(UserError):  # The cache lacks a file after all.
                return load(ref)
        finally:
            constants.HF_HUB_OFFLINE = False
    return load(ref)


def _has_weights(ref: ModelRef) -> bool:
    """They are fetched last, so without them the tokenizer may be there only in part."""
    names = [name + ending for name in WEIGHT_FILES for ending in ("", ".index.json")]
    found = (try_to_load_from_cache(ref.name, n, revision=ref.revision) for n in names)
    return any(isinstance(path, str) for path in found)
