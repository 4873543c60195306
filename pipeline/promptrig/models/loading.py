"""Loading backbones and their tokenizers, from the hub or a folder."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from transformers.utils import cached_file

from promptrig.errors import UserError
from promptrig.files import read_json
from promptrig.models.added_tokens import with_task_tokens_as_text
from promptrig.models.architectures import ARCHITECTURES
from promptrig.models.refs import ModelRef, quantised, unavailable

NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
PROCESSOR_TEMPLATE = "chat_template.json"
QUANTISED_WEIGHT = re.compile(r"weight_scale|scale_weight|\.(qweight|SCB|absmax)$")


def auto_class(ref: ModelRef) -> Any:
    return getattr(transformers, ref.architecture.loader)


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
    # Without their scales, quantised weights load as if they were whole, and write nonsense.
    if scales := sorted(filter(QUANTISED_WEIGHT.search, report["unexpected_keys"])):
        raise quantised(ref.name, f"as its weight {scales[0]} shows")
    return model


def random_backbone(ref: ModelRef, as_stored: bool = False) -> Any:
    """It has the model's shape and speed, and needs none of its weights' files."""
    options = {} if as_stored else {"dtype": torch.float32}
    config = load_config(ref)
    try:
        return auto_class(ref).from_config(config, **options)
    except ImportError as error:  # Some vision towers need a library of their own.
        raise unavailable(ref.name, error) from error


def load_config(ref: ModelRef) -> Any:
    return _load(transformers.AutoConfig, ref)


def load_generation_config(ref: ModelRef) -> Any:
    try:
        return _load(transformers.GenerationConfig, ref)
    except UserError:  # As transformers does for a model without that file.
        return transformers.GenerationConfig.from_model_config(load_config(ref))


@cache
def load_tokenizer(ref: ModelRef) -> Any:
    tokenizer = _load(transformers.AutoTokenizer, ref)
    # Given no files, transformers makes a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise UserError(f"{ref.name} has no tokenizer files.")
    if not tokenizer.chat_template and ref.model_type not in ARCHITECTURES:
        tokenizer.chat_template = _processor_s_chat_template(ref)
    return with_task_tokens_as_text(tokenizer, load_generation_config(ref))


def _processor_s_chat_template(ref: ModelRef) -> str | None:
    """Some multimodal models keep it in a file that only their processor reads."""
    revision = None if ref.is_folder else ref.revision
    with suppress(OSError):
        path = cached_file(ref.name, PROCESSOR_TEMPLATE, revision=revision)
        return str(read_json(Path(path))["chat_template"])
    return None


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
# They hold a chat template and the end tokens. transformers takes a file that it cannot get for
# one that the model does not have, and says nothing.
OPTIONAL_FILES = ("chat_template.jinja", "tokenizer_config.json", "generation_config.json")


def cache_first(load: Callable[[ModelRef], Any], ref: ModelRef) -> Any:
    """A commit's files never change, so the hub could only give the same ones."""
    is_online = not ref.is_folder and not constants.HF_HUB_OFFLINE
    if is_online and ref.architecture.decoder_only:
        for name in OPTIONAL_FILES:
            _fetch_if_there(ref, name)
        if ref.model_type not in ARCHITECTURES:
            _fetch_if_there(ref, PROCESSOR_TEMPLATE)
    if is_online and _has_weights(ref):
        constants.HF_HUB_OFFLINE = True
        try:
            with suppress(UserError):  # The cache lacks a file after all.
                return load(ref)
        finally:
            constants.HF_HUB_OFFLINE = False
    return load(ref)


def _fetch_if_there(ref: ModelRef, name: str) -> None:
    """Afterwards the cache holds the file, or the hub's word that there is none."""
    if try_to_load_from_cache(ref.name, name, revision=ref.revision) is not None:
        return
    try:
        hf_hub_download(ref.name, name, revision=ref.revision)
    except Exception as error:  # The hub client's errors share no narrower base.
        responses = (getattr(each, "response", None) for each in (error, error.__cause__))
        if not any(each is not None and each.status_code == 404 for each in responses):
            raise UserError(
                f"The cache lacks {name}. {unavailable(ref.name, error)} If the model has no such "
                "file, set HF_HUB_OFFLINE=1."
            ) from error
        # The client notes a missing file only in the hub's own words, which a mirror may not use.
        config = try_to_load_from_cache(ref.name, "config.json", revision=ref.revision)
        with suppress(OSError):
            folder = Path(str(config)).parents[2] / ".no_exist" / ref.revision
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()


def _has_weights(ref: ModelRef) -> bool:
    """They are fetched last, so without them the tokenizer may be there only in part."""
    names = [name + ending for name in WEIGHT_FILES for ending in ("", ".index.json")]
    found = (try_to_load_from_cache(ref.name, n, revision=ref.revision) for n in names)
    return any(isinstance(path, str) for path in found)
