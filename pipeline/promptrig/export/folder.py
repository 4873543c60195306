"""Runs as folders that transformers or PEFT loads without promptrig."""

import inspect
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from safetensors.torch import save_file
from tokenizers.processors import TemplateProcessing
from transformers import GenerationConfig

from promptrig.errors import UserError
from promptrig.export.card import FORMATTING, card
from promptrig.extensions import Adapter
from promptrig.files import share_like, staged_folder, write_text
from promptrig.models import formatting
from promptrig.models.loading import cache_first, random_backbone
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import LoadedModel, load_trained
from promptrig.runs.workdir import destination

PROBE_TOKENS = 4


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


def generation_config(loaded: LoadedModel, limit: int) -> Any:
    spec, model = loaded.spec, loaded.model
    end, *other_ends = model.end_tokens
    settings: dict[str, Any] = {**NEUTRAL, "num_beams": spec.num_beams, "pad_token_id": end}
    settings["eos_token_id"] = [end, *other_ends] if other_ends else end
    settings["max_new_tokens"] = limit
    if spec.min_new_tokens:
        settings["min_new_tokens"] = spec.min_new_tokens
    if spec.num_beams > 1:
        settings |= {"early_stopping": True, "length_penalty": spec.length_penalty}
    if not model.network.can_cache:
        settings["use_cache"] = False
    if model.network.encoder:
        start, *forced = model.start_tokens
        settings["decoder_start_token_id"] = start
        settings["pad_token_id"] = model.backbone.config.pad_token_id
        if forced:
            # The forced token counts as a new one, and search always adds one more.
            settings["forced_bos_token_id"] = forced[0]
            settings["begin_suppress_tokens"] = forced
            settings["max_new_tokens"] = max(limit, 2)
    return GenerationConfig(**settings)


def export_tokenizer(loaded: LoadedModel) -> Any:
    """A copy that frames, truncates and decodes a text as the run's tokenizer does."""
    copy = deepcopy(loaded.tokenizer.pretrained)
    settings: dict[str, Any] = {
        "model_max_length": loaded.model.max_source_length,
        "truncation_side": "right",
        "padding_side": "left" if loaded.tokenizer.decoder_only else "right",
        "clean_up_tokenization_spaces": False,
    }
    if not loaded.tokenizer.formatter:  # A template's control tokens must stay tokens.
        settings["split_special_tokens"] = loaded.spec.masking is None
    for name, value in settings.items():
        setattr(copy, name, value)
    # Saving writes what the tokenizer was made with, not all that it has now.
    copy.init_kwargs |= settings
    if loaded.tokenizer.formatter:
        return copy
    if loaded.tokenizer.decoder_only:
        copy.pad_token = copy.eos_token
    before, after = loaded.tokenizer.frames["source"]
    if copy("a")["input_ids"] != [*before, *loaded.tokenizer.plain("a"), *after]:
        names = copy.convert_ids_to_tokens
        copy.backend_tokenizer.post_processor = TemplateProcessing(
            single=[*names(before), "$A", *names(after)],
            special_tokens=[(names(token), token) for token in {*before, *after}],
        )
    return copy


def export_run(run: str | PathLike[str], out: str | PathLike[str]) -> Path:
    """Write the run to a new or empty folder, whose README.md shows how to load it."""
    opened = RunFolder.open(Path(run).expanduser())
    if not opened.spec.epochs and opened.spec.kind != "transfer":
        raise UserError(f"{opened.path} trained nothing. Load {opened.spec.backbone} itself.")
    folder = destination(Path(out))
    loaded = load_trained(opened)
    try:
        with torch.no_grad():
            adapter = loaded.spec.tuning.export(loaded.model)
    except UserError as error:
        raise _refusal(opened, str(error)) from None
    if not adapter and _has_added_weights(loaded):
        raise _refusal(opened, f"{opened.spec.method} adds weights, and has no `export` for them")
    backbone = loaded.model.backbone
    backbone.generation_config = generation_config(loaded, opened.output_limit)
    with staged_folder(folder) as draft:
        if adapter:
            _save_adapter(adapter, loaded, draft)
            backbone.generation_config.save_pretrained(draft)
            if reason := _peft_s_difference(adapter, loaded, draft):
                raise _refusal(opened, reason)
        else:
            backbone.save_pretrained(draft)
        export_tokenizer(loaded).save_pretrained(draft)
        if loaded.tokenizer.formatter:
            write_text(draft / f"{FORMATTING}.py", inspect.getsource(formatting))
        write_text(draft / "README.md", card(opened, loaded, whole_model=not adapter))
        share_like(draft / "README.md", draft.glob("*.safetensors"))
    return folder


def _has_added_weights(loaded: LoadedModel) -> bool:
    """transformers would leave those out when it loads the model."""
    with torch.device("meta"):
        known = cache_first(random_backbone, loaded.ref).state_dict()
    added = loaded.model.backbone.state_dict().keys() - known.keys()
    return bool(added or loaded.model.method.state_dict())


@torch.no_grad()
def _peft_s_difference(adapter: Adapter, loaded: LoadedModel, folder: Path) -> str | None:
    """PEFT puts a prompt or a prefix into some models otherwise than they read tokens."""
    model, backbone = loaded.model.eval(), loaded.model.backbone
    is_known = loaded.ref.architecture.packed_backend and model.network.can_cache
    # The tests compare the architectures with a packed backend.
    if not adapter.config.is_prompt_learning or is_known:
        return None
    source = np.arange(PROBE_TOKENS, 2 * PROBE_TOKENS, dtype=np.int32)
    ids = torch.from_numpy(source).long()[None]
    options = {"num_beams": 1, "max_new_tokens": PROBE_TOKENS, "min_new_tokens": PROBE_TOKENS}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    model.bf16 = backbone.dtype == torch.bfloat16
    try:
        peer = PeftModel.from_pretrained(backbone, folder)
        found = peer.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
    except Exception as error:  # It may fail in any way on a model that it does not know.
        return f"PEFT fails to run its {loaded.spec.family} on this model ({type(error).__name__})"
    written = found.sequences[0, -len(found.logits) :].numpy().astype(np.int32)
    ours, theirs = model.teacher_force([source], [written])[0].float(), torch.cat(found.logits)
    if (ours - theirs).norm() <= (0.05 if model.bf16 else 1e-3) * ours.norm():
        return None
    return (
        f"PEFT would load this {loaded.spec.family} and give other text, as it does where a model "
        "scales its embeddings. LoRA can be exported"
    )


def _save_adapter(adapter: Adapter, loaded: LoadedModel, folder: Path) -> None:
    config, tensors = adapter
    config.inference_mode = True
    config.base_model_name_or_path = loaded.ref.name
    config.revision = None if loaded.ref.is_folder else loaded.ref.revision
    config.save_pretrained(str(folder))
    stored = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
    save_file(stored, folder / "adapter_model.safetensors", {"format": "pt"})
