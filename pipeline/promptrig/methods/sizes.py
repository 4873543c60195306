"""The SPC paper's Table 7, counted from real modules on the meta device."""

from typing import Any

import torch
from transformers import BartConfig, BartForConditionalGeneration

from promptrig.config.run_specs import ModelSpec
from promptrig.methods.seq2seq import Seq2Seq
from promptrig.methods.trainable import ParameterCounts

BART_LARGE = {
    "vocab_size": 50265,
    "max_position_embeddings": 1024,
    "d_model": 1024,
    "encoder_layers": 12,
    "decoder_layers": 12,
    "encoder_attention_heads": 16,
    "decoder_attention_heads": 16,
    "encoder_ffn_dim": 4096,
    "decoder_ffn_dim": 4096,
}
SHARED: dict[str, Any] = {
    "prompt_length": 100,
    "prompt_start": "vocab",
    "max_source_length": 1024,
    "max_target_length": 62,
}
ROWS: dict[str, dict[str, Any]] = {
    "finetune": {"family": "finetune"},
    "prefix_both": {"family": "prefix", "prompt_position": "both"},
    "prefix_dec": {"family": "prefix", "prompt_position": "decoder"},
    "prompt": {"family": "prompt", "prompt_position": "decoder"},
    "spc_prompt": {"family": "prompt", "prompt_position": "decoder", "spc": True},
}


def bart_large_counts() -> dict[str, ParameterCounts]:
    """Each row's total and trainable parameters. Nothing is downloaded or allocated."""
    with torch.device("meta"):
        backbone = BartForConditionalGeneration(BartConfig(**BART_LARGE))
        return {
            row: Seq2Seq(backbone, ModelSpec(**SHARED, **settings)).parameter_counts()
            for row, settings in ROWS.items()
        }
