"""Runs as folders that transformers or PEFT loads without promptrig."""

from collections.abc import Callable
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from peft import PrefixTuningConfig, PromptTuningConfig
from safetensors.torch import save_file
from tokenizers.processors import TemplateProcessing
from torch import Tensor
from transformers import GenerationConfig

from promptrig.errors import UserError
from promptrig.export.card import card
from promptrig.files import share_like, staged_folder, write_text
from promptrig.methods import UNTRAINED
from promptrig.methods.lora import lora_config
from promptrig.models.base import TunedModel
from promptrig.models.loading import load_tokenizer
from promptrig.models.refs import find_model
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import LoadedModel, load_trained
from promptrig.runs.workdir import destination
from promptrig.specs import ModelSpec

WHOLE_MODELS = ("finetune", "causal")


def check_exportable(run: RunFolder) -> None:
    spec = run.spec
    if spec.family in UNTRAINED:
        raise UserError(f"{run.path} trained nothing. Load {spec.backbone} itself.")
    ref = find_model(*(run.record["provenance"][key] for key in ("model", "model_revision")))
    before_input = "decoder" if ref.architecture.decoder_only else "encoder"
    if spec.family == "prompt" and spec.prompt_position != before_input:
        reason = (
            "PEFT has no prompt on the decoder, so it would load this one and give other text. "
            "A prompt trained with prompt_position encoder can be exported"
        )
    elif spec.family == "prefix" and spec.prompt_position != "decoder":
        reason = (
            "PEFT has no prefix on the encoder, so it would load this one and give other text. "
            "The prefix_dec methods can be exported"
        )
    elif spec.family not in (*WHOLE_MODELS, "lora", "prompt", "prefix"):
        reason = f"neither transformers nor PEFT knows the method {spec.method}"
    else:
        return
    raise _refusal(run, reason)


def _refusal(run: RunFolder, reason: str) -> UserError:
    return UserError(
        f"{run.path} cannot be exported: {reason}. To use this run, call `promptrig predict`, "
        "or promptrig.load_run in Python."
    )


# Spelled out, since transformers fills in what is unset from the backbone's own settings.
NEUTRAL = {
    "do_sample": False,
    "no_repeat_ngram_size": 0,
    "repetition_penalty": 1.0,
    "min_length": 0,
}


def generation_config(loaded: LoadedModel) -> Any:
    spec, model = loaded.spec, loaded.model
    end, *other_ends = model.end_tokens
    settings = {**NEUTRAL, "num_beams": spec.num_beams, "pad_token_id": end}
    settings["eos_token_id"] = [end, *other_ends] if other_ends else end
    settings["max_new_tokens"] = spec.max_new_tokens
    if spec.min_new_tokens:
        settings["min_new_tokens"] = spec.min_new_tokens
    if spec.num_beams > 1:
        settings |= {"early_stopping": True, "length_penalty": spec.length_penalty}
    if model.network.encoder:
        start, *forced = model.start_tokens
        settings["decoder_start_token_id"] = start
        settings["pad_token_id"] = model.backbone.config.pad_token_id
        if forced:
            # The forced token counts as a new one, and search always adds one more.
            settings["forced_bos_token_id"] = forced[0]
            settings["begin_suppress_tokens"] = forced
            settings["max_new_tokens"] = max(spec.max_new_tokens, 2)
    return GenerationConfig(**settings)


def export_tokenizer(loaded: LoadedModel) -> Any:
    """A copy that frames, truncates and decodes a text as the run's tokenizer does."""
    copy = deepcopy(load_tokenizer(loaded.ref))
    settings = {
        "model_max_length": loaded.model.max_source_length,
        "truncation_side": "right",
        "padding_side": "left" if loaded.tokenizer.decoder_only else "right",
        "split_special_tokens": loaded.spec.masking is None,
        "clean_up_tokenization_spaces": False,
    }
    for name, value in settings.items():
        setattr(copy, name, value)
    # Saving writes what the tokenizer was made with, not all that it has now.
    copy.init_kwargs |= settings
    if loaded.tokenizer.decoder_only and not loaded.tokenizer.formatter:
        copy.pad_token = copy.eos_token
        copy.backend_tokenizer.post_processor = TemplateProcessing(
            single=[copy.eos_token, "$A"], special_tokens=[(copy.eos_token, copy.eos_token_id)]
        )
    return copy


Adapter = tuple[Any, dict[str, Tensor]]


def _lora(model: TunedModel, spec: ModelSpec) -> Adapter:
    tensors = {
        "base_model.model." + name.replace(".default.", "."): weight
        for name, weight in model.backbone.named_parameters()
        if weight.requires_grad
    }
    return lora_config(model.backbone.config.model_type, spec), tensors


def _prompt(model: TunedModel, spec: ModelSpec) -> Adapter:
    config = PromptTuningConfig(
        task_type="SEQ_2_SEQ_LM" if model.network.encoder else "CAUSAL_LM",
        num_virtual_tokens=spec.prompt_length,
        # With the default of 2, PEFT would expect a second half that it never uses.
        num_transformer_submodules=1,
    )
    return config, {"prompt_embeddings": model.method()[0 if model.network.encoder else 1].prompt}


def _decoder_prefix(model: TunedModel, spec: ModelSpec) -> Adapter:
    prefix = model.method()[1].prefix
    layers, _, heads, _, head_size = prefix.shape
    blocks = prefix.permute(3, 0, 1, 2, 4).flatten(2)
    if model.network.encoder:
        # Here PEFT gives layer i the block 2i, modulo the layers. So declare twice as many, and
        # skip every odd one.
        blocks, layers = torch.stack([blocks, torch.zeros_like(blocks)], 2), 2 * layers
    config = PrefixTuningConfig(
        task_type="SEQ_2_SEQ_LM" if model.network.encoder else "CAUSAL_LM",
        num_virtual_tokens=spec.prompt_length,
        num_layers=layers,
        num_attention_heads=heads,
        token_dim=heads * head_size,
    )
    return config, {"prompt_embeddings": blocks.flatten(1)}


ADAPTERS: dict[str, Callable[[TunedModel, ModelSpec], Adapter]] = {
    "lora": _lora,
    "prompt": _prompt,
    "prefix": _decoder_prefix,
}


def export_run(run: str | PathLike[str], out: str | PathLike[str]) -> Path:
    """Write the run to a new or empty folder, whose README.md shows how to load it."""
    opened = RunFolder.open(Path(run).expanduser())
    check_exportable(opened)
    folder = destination(Path(out))
    loaded = load_trained(opened)
    backbone, encoder = loaded.model.backbone, loaded.model.network.encoder
    if (
        opened.spec.family == "prompt"
        and encoder
        and vars(encoder.module).get("embed_scale", 1) != 1
    ):
        raise _refusal(
            opened,
            "this model's encoder scales its embeddings, and PEFT's prompt tuning leaves that out, "
            "so it would give other text. LoRA and a prefix can be exported",
        )
    backbone.generation_config = generation_config(loaded)
    with staged_folder(folder) as draft:
        if opened.spec.family in WHOLE_MODELS:
            backbone.save_pretrained(draft)
        else:
            _save_adapter(loaded, draft)
            backbone.generation_config.save_pretrained(draft)
        export_tokenizer(loaded).save_pretrained(draft)
        write_text(draft / "README.md", card(opened, loaded, opened.spec.family in WHOLE_MODELS))
        share_like(draft / "README.md", draft.glob("*.safetensors"))
    return folder


@torch.no_grad()
def _save_adapter(loaded: LoadedModel, folder: Path) -> None:
    config, tensors = ADAPTERS[loaded.spec.family](loaded.model, loaded.spec)
    config.inference_mode = True
    config.base_model_name_or_path = loaded.ref.name
    config.revision = None if loaded.ref.is_folder else loaded.ref.revision
    config.save_pretrained(str(folder))
    stored = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
    save_file(stored, folder / "adapter_model.safetensors", {"format": "pt"})
