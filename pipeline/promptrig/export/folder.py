"""Runs as folders that transformers or PEFT loads without promptrig."""

import inspect
import warnings
from copy import deepcopy
from functools import partial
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
from promptrig.export import prompted
from promptrig.export.card import (
    ADAPTER,
    FORMATTING,
    PROMPTED,
    WHOLE_MODEL,
    card,
    mlflow_card,
    plain_card,
)
from promptrig.export.served import save_mlflow_model
from promptrig.extensions import Adapter, WithoutBackbone
from promptrig.files import share_like, staged_folder, write_text
from promptrig.models import formatting
from promptrig.models.base import TunedModel
from promptrig.models.loading import cache_first, load_backbone, random_backbone
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import LoadedModel, load_trained
from promptrig.runs.trained import Predictor
from promptrig.runs.workdir import destination

FORMATS = ("transformers", "mlflow")
PROBE_TOKENS = 4


def _refusal(run: RunFolder, reason: str) -> UserError:
    return UserError(
        f"{run.path} cannot be exported in this form: {reason}. `--format mlflow` exports any run."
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


def export_run(
    run: str | PathLike[str],
    out: str | PathLike[str],
    *,
    merge: bool = False,
    format: str = "transformers",
) -> Path:
    """Write the run to a new or empty folder, whose README.md shows how to load it.

    `merge` folds an adapter into its backbone. The other `format` is "mlflow".
    """
    if format not in FORMATS:
        raise UserError(f"The format should be {' or '.join(FORMATS)}, not {format}.")
    if merge and format == "mlflow":
        raise UserError("An MLflow model holds the run as it is, so it does not go with --merge.")
    opened = RunFolder.open(Path(run).expanduser())
    with staged_folder(folder := destination(Path(out))) as draft:
        if format == "mlflow":
            Predictor(opened, torch.device("cpu"))  # It refuses a run that could not be served.
            save_mlflow_model(opened, draft)
            text = mlflow_card(opened)
        elif isinstance(method := opened.spec.tuning, WithoutBackbone):
            if merge:
                raise UserError(f"{opened.path} has no language model, so nothing to merge.")
            text = plain_card(opened, method.export_files(opened.path, draft))
        else:
            text = _save_model(opened, draft, merge)
        write_text(draft / "README.md", text)
        share_like(draft / "README.md", draft.glob("*.safetensors"))
    return folder


@torch.no_grad()
def _save_model(run: RunFolder, folder: Path, merge: bool) -> str:
    """Returns its card."""
    loaded = load_trained(run)
    try:
        adapter = loaded.spec.tuning.export(loaded.model)
    except UserError as error:
        raise _refusal(run, str(error)) from None
    if not adapter and _has_added_weights(loaded):
        raise _refusal(run, f"{run.spec.method} adds weights, and has no `export` for them")
    if merge and adapter and (not adapter.config or adapter.config.is_prompt_learning):
        raise UserError(
            f"{run.spec.method} adds tokens, which no weights of a plain model can hold. "
            "Export it without --merge."
        )
    backbone = loaded.model.backbone
    backbone.generation_config = generation_config(loaded, run.output_limit)
    backbone.generation_config.save_pretrained(folder)
    loader = WHOLE_MODEL
    if not adapter:
        backbone.save_pretrained(folder)
    elif not adapter.config:
        save_file(_stored(adapter), folder / prompted.WEIGHTS)
        write_text(folder / "prompted.py", inspect.getsource(prompted))
        loader = PROMPTED
    else:
        try:
            _save_for_peft(adapter, loaded, folder, merge)
        except UserError as error:
            raise _refusal(run, str(error)) from None
        loader = WHOLE_MODEL if merge else ADAPTER
    export_tokenizer(loaded).save_pretrained(folder)
    if loaded.tokenizer.formatter:
        write_text(folder / f"{FORMATTING}.py", inspect.getsource(formatting))
    return card(run, loaded, loader)


def _has_added_weights(loaded: LoadedModel) -> bool:
    """transformers would leave those out when it loads the model."""
    with torch.device("meta"):
        known = cache_first(random_backbone, loaded.ref).state_dict()
    added = loaded.model.backbone.state_dict().keys() - known.keys()
    return bool(added or loaded.model.method.state_dict())


def _save_for_peft(adapter: Adapter, loaded: LoadedModel, folder: Path, merge: bool) -> None:
    """It loads what it wrote as a user would, and refuses what then computes something else."""
    config, model = adapter.config, loaded.model
    config.inference_mode = True
    config.base_model_name_or_path = loaded.ref.name
    config.revision = None if loaded.ref.is_folder else loaded.ref.revision
    config.save_pretrained(str(folder))
    save_file(_stored(adapter), folder / "adapter_model.safetensors", {"format": "pt"})
    # The tests compare our own methods on the architectures with a packed backend.
    is_known = loaded.ref.architecture.packed_backend and model.network.can_cache
    if not (merge or loaded.spec.tuning.is_tried) and (is_known or not config.is_prompt_learning):
        return
    model.bf16 = model.backbone.dtype == torch.bfloat16
    base = cache_first(partial(load_backbone, as_stored=model.bf16), loaded.ref)
    base.generation_config = model.backbone.generation_config
    doing = "merge" if merge else "load"
    try:
        with warnings.catch_warnings(action="ignore"):
            peer = PeftModel.from_pretrained(base, folder)
            if merge:
                peer.merge_and_unload().save_pretrained(folder)
                for file in folder.glob("adapter_*"):
                    file.unlink()
                peer = type(base).from_pretrained(folder, dtype=base.dtype)
            is_same = _has_the_same_logits(peer.eval(), model.eval())
    except OSError:
        raise
    except Exception as error:  # It may fail in any way on a model that it does not know.
        cause = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
        raise UserError(f"PEFT fails to {doing} it on this model ({cause})") from error
    if not is_same:
        raise UserError(f"PEFT would {doing} it, and then give other text on this model")


def _has_the_same_logits(peer: Any, model: TunedModel) -> bool:
    source = np.arange(PROBE_TOKENS, 2 * PROBE_TOKENS, dtype=np.int32)
    ids = torch.from_numpy(source).long()[None]
    options = {"num_beams": 1, "max_new_tokens": PROBE_TOKENS, "min_new_tokens": PROBE_TOKENS}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    found = peer.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
    written = found.sequences[0, -len(found.logits) :].numpy().astype(np.int32)
    ours, theirs = model.teacher_force([source], [written])[0].float(), torch.cat(found.logits)
    return bool((ours - theirs).norm() <= (0.05 if model.bf16 else 1e-3) * ours.norm())


def _stored(adapter: Adapter) -> dict[str, torch.Tensor]:
    """Copies, since safetensors refuses tensors that share their memory."""
    return {name: each.detach().contiguous().clone() for name, each in adapter.tensors.items()}
