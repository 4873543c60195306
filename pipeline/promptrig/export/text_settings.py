"""A run's tokenisation and decoding, as transformers' own settings."""

from copy import deepcopy
from typing import Any

from tokenizers.processors import TemplateProcessing
from transformers import GenerationConfig

from promptrig.methods.seq2seq import Seq2Seq
from promptrig.network.loading import load_tokenizer
from promptrig.runs.assembly import Assembly

# Spelled out, since transformers fills in what is unset from the backbone's own settings.
NEUTRAL = {
    "do_sample": False,
    "no_repeat_ngram_size": 0,
    "repetition_penalty": 1.0,
    "min_length": 0,
}


def generation_config(assembly: Assembly) -> Any:
    spec, model = assembly.spec, assembly.model
    end = model.backbone.config.eos_token_id
    settings = {**NEUTRAL, "num_beams": spec.num_beams, "eos_token_id": end, "pad_token_id": end}
    settings["max_new_tokens"] = spec.max_new_tokens
    if spec.min_new_tokens:
        settings["min_new_tokens"] = spec.min_new_tokens
    if spec.num_beams > 1:
        settings |= {"early_stopping": True, "length_penalty": spec.length_penalty}
    if isinstance(model, Seq2Seq):
        start, *forced = model.network.start_tokens
        settings["decoder_start_token_id"] = start
        settings["pad_token_id"] = model.backbone.config.pad_token_id
        if forced:
            # The forced token counts as a new one, and search always adds one more.
            settings["forced_bos_token_id"] = forced[0]
            settings["begin_suppress_tokens"] = forced
            settings["max_new_tokens"] = max(spec.max_new_tokens, 2)
    return GenerationConfig(**settings)


def tokenizer(assembly: Assembly) -> Any:
    """A copy that frames, cuts and decodes a text as the run's codec does."""
    copy = deepcopy(load_tokenizer(assembly.checkpoint))
    settings = {
        "model_max_length": assembly.model.max_source_length,
        "truncation_side": "right",
        "padding_side": "left" if assembly.codec.causal else "right",
        "split_special_tokens": assembly.spec.masking is None,
        "clean_up_tokenization_spaces": False,
    }
    for name, value in settings.items():
        setattr(copy, name, value)
    # Saving writes what the tokenizer was made with, not all that it has now.
    copy.init_kwargs |= settings
    if assembly.codec.causal:
        copy.pad_token = copy.eos_token
        copy.backend_tokenizer.post_processor = TemplateProcessing(
            single=[copy.eos_token, "$A"], special_tokens=[(copy.eos_token, copy.eos_token_id)]
        )
    return copy
