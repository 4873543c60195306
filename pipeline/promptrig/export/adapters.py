"""Our trained weights as PEFT's adapters: its config, and the tensors that it expects."""

from collections.abc import Callable
from typing import Any

import torch
from peft import PrefixTuningConfig, PromptTuningConfig
from torch import Tensor

from promptrig.config.run_specs import ModelSpec
from promptrig.methods.lora import lora_config
from promptrig.methods.seq2seq import Seq2Seq

Adapter = tuple[Any, dict[str, Tensor]]


def _lora(model: Seq2Seq, spec: ModelSpec) -> Adapter:
    tensors = {
        "base_model.model." + name.replace(".default.", "."): weight
        for name, weight in model.backbone.named_parameters()
        if weight.requires_grad
    }
    return lora_config(model.backbone.config.model_type, spec), tensors


def _encoder_prompt(model: Seq2Seq, spec: ModelSpec) -> Adapter:
    config = PromptTuningConfig(
        task_type="SEQ_2_SEQ_LM",
        num_virtual_tokens=spec.prompt_length,
        # With the default of 2, PEFT would expect a second half that it never uses.
        num_transformer_submodules=1,
    )
    return config, {"prompt_embeddings": model.method()[0].prompt}


def _decoder_prefix(model: Seq2Seq, spec: ModelSpec) -> Adapter:
    prefix = model.method()[1].prefix
    layers, _, heads, _, head_size = prefix.shape
    blocks = prefix.permute(3, 0, 1, 2, 4).flatten(2)
    # PEFT gives layer i the block 2i, modulo the layers. So declare twice as many, and skip every
    # odd one.
    spread = torch.stack([blocks, torch.zeros_like(blocks)], 2)
    config = PrefixTuningConfig(
        task_type="SEQ_2_SEQ_LM",
        num_virtual_tokens=spec.prompt_length,
        num_layers=2 * layers,
        num_attention_heads=heads,
        token_dim=heads * head_size,
    )
    return config, {"prompt_embeddings": spread.flatten(1)}


ADAPTERS: dict[str, Callable[[Seq2Seq, ModelSpec], Adapter]] = {
    "lora": _lora,
    "prompt": _encoder_prompt,
    "prefix": _decoder_prefix,
}
