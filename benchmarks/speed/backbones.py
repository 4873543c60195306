"""The pretrained backbones, or random ones of the papers' shapes, which need no download."""

from typing import Any

import torch
import transformers

from benchmarks.speed.cases import LLAMA, T5
from promptrig.models.hardware import choose_hardware
from promptrig.models.loading import load_backbone
from promptrig.models.refs import find_model
from promptrig.models.revisions import PINNED
from promptrig.report.spc_setup import BART_LARGE
from promptrig.specs import RunSpec

BART_BASE = BART_LARGE | {
    "d_model": 768,
    **{f"{side}_layers": 6 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 12 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 3072 for side in ("encoder", "decoder")},
}
BART_DROPOUT = {"dropout": 0.1, "attention_dropout": 0.1, "activation_dropout": 0.1}
LM_ADAPTED = {
    "vocab_size": 32128,
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "decoder_start_token_id": 0,
}
T5_SMALL = LM_ADAPTED | {"d_model": 512, "d_ff": 1024, "num_heads": 6, "num_layers": 8}
T5_XL = LM_ADAPTED | {"d_model": 2048, "d_ff": 5120, "num_heads": 32, "num_layers": 24}
SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}


def pretrained(spec: RunSpec) -> Any:
    revision = PINNED[spec.backbone][1] if spec.backbone in PINNED else None
    # Users of either side load a decoder-only model in bf16 where they compute in it.
    as_stored = spec.backbone == LLAMA and choose_hardware(spec.precision).bf16
    return load_backbone(find_model(spec.backbone, revision), as_stored=as_stored)


def of_the_papers_shape(spec: RunSpec) -> Any:
    if spec.backbone == LLAMA:
        dtype = torch.bfloat16 if choose_hardware(spec.precision).bf16 else torch.float32
        return random_backbone(transformers.LlamaConfig(**SMOLLM2)).to(dtype)
    if spec.backbone == T5:
        return random_backbone(transformers.T5Config(**T5_SMALL))
    shape = BART_BASE if spec.task == "analogy" else BART_LARGE
    return random_backbone(transformers.BartConfig(**shape, **BART_DROPOUT))


def random_backbone(config: Any) -> Any:
    """On the CPU, as a loaded one would be. A GPU draws the weights much faster."""
    torch.manual_seed(0)
    causal, seq2seq = transformers.AutoModelForCausalLM, transformers.AutoModelForSeq2SeqLM
    with choose_hardware().device:
        return (seq2seq if config.is_encoder_decoder else causal).from_config(config).cpu().eval()
