"""A tiny random model of any family: its default config, with every size made small."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.models.auto import modeling_auto as auto

SPECIAL = ["<pad>", "</s>", "<s>"]
# They come last, since a prompt starts as the first tokens.
PAD = 256
# The tokenizer's 259, and some for a wrapper's image and audio tokens.
VOCABULARY = 288
WIDTH, HEADS, HEAD_SIZE, LAYERS = 64, 4, 16, 4
MAX_WEIGHTS = 50e6
DEPTH = re.compile(r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|depth|num_blocks")
# The first pattern that fits a key gives its value.
SIZES = {
    r".*vocab_size.*": VOCABULARY,
    r"hidden_size_per_layer_input|.*_rank|.*_state|state_size|.*chunk_size": 8,
    r"qk_(rope|nope)_head_dim|rotary_dim": HEAD_SIZE // 2,
    r".*head_dim|.*headdim|d_kv|kv_channels|dim_head|.*_d_head|d_head": HEAD_SIZE,
    r".*(intermediate|ffn|mlp|expert).*(size|dim)(_mlp)?|d_ff|dff|d_inner|n_inner|dim_ff": 32,
    r"(out_|text_|cross_attention_)?hidden_size|d_model|n_embd|emb(ed|edding)?_(dim|size)": WIDTH,
    r"word_embed_proj_dim|lru_width|attention_hidden_size|projection_dim|hidden_dim": WIDTH,
    r".*(key_value|kv|key)_heads|.*_heads|n_head": HEADS,
    r".*experts_per_tok(en)?|moe_k|moe_topk|moe_top_k|top_k_experts|num_selected_experts": 2,
    r".*shared_experts|(n|num|num_expert|topk|mamba_n)_groups?|first_k_dense_replace": 1,
    r".*_experts|zero_expert_num": 4,
    r"num_kv_shared_layers|num_nextn_predict_layers|mtp_num_hidden_layers": 0,
}
# What a family needs besides.
MAMBA = {"mamba_expand": 1}
TWO_KINDS = {"attn_layer_period": 2, "attn_layer_offset": 1, "num_hidden_layers": 2}
SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
QWEN_VL = {"text_config": {"rope_parameters": SECTIONS | {"partial_rotary_factor": 1.0}}}
CONVOLUTION = {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2}
INDEXER = {"indexer_kv_heads": 1}
ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
OWN: dict[str, dict[str, Any]] = {
    "bamba": MAMBA | {"attn_layer_indices": [1]},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "kv_n_heads": 2, "clip_qkv": 8.0}},
    "deepseek_v2": ROUTED,
    "dots1": ROUTED,
    "encoder-decoder": {
        "eos_token_id": PAD + 1,
        "pad_token_id": PAD,
        "decoder_start_token_id": PAD + 2,
    },
    "t5": {"num_decoder_layers": 3},
    "umt5": {"num_decoder_layers": 3},
    "falcon_h1": MAMBA | {"mamba_d_ssm": WIDTH},
    "granitemoehybrid": MAMBA | {"layer_types": ["mamba", "attention"], "num_hidden_layers": 2},
    "jamba": TWO_KINDS,
    "hrm_text": {"num_layers_per_stack": 2, "H_cycles": 1, "L_cycles": 1, "num_hidden_layers": 4},
    **dict.fromkeys(("lfm2", "lfm2_moe"), CONVOLUTION),
    "mamba2": {"expand": 1},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "xlstm": {"qk_dim_factor": 1.0, "hidden_size": 256, "embedding_dim": 256},
    "zaya": {"num_experts_per_tok": 1},
    **dict.fromkeys(("qwen4_text", "qwen4_moe_text"), INDEXER),
    **{family: {"text_config": INDEXER} for family in ("qwen4", "qwen4_moe")},
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen2_5_omni_thinker", "paddleocr_vl"), QWEN_VL),
    **dict.fromkeys(("glm4v", "glm46v", "glm4v_moe", "glm_ocr", "glmga"), QWEN_VL),
}


def language_models() -> list[str]:
    """All that transformers lists as causal, as sequence-to-sequence, or as a wrapper of text."""
    return sorted(
        {
            *auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
            *auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
            *auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
        }
    )


def save_miniature(family: str, loader: str, folder: Path) -> None:
    """It raises whatever transformers does if the sizes do not fit together."""
    kind = transformers.CONFIG_MAPPING[family]
    settings = _merged(_small(kind().to_dict()), OWN.get(family, {}))
    # The causal class of a wrapper may save its text model alone, which nobody publishes.
    wraps = "text_config" in settings and family in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    build = getattr(transformers, "AutoModelForImageTextToText" if wraps else loader).from_config
    with torch.device("meta"):
        if (count := build(kind.from_dict(settings)).num_parameters()) > MAX_WEIGHTS:
            raise ValueError(f"it still has {count:,} weights")
    torch.manual_seed(0)
    model = build(kind.from_dict(settings), dtype=torch.float32)
    with torch.no_grad():
        # The usual small weights would give every input the same output.
        for weight in model.parameters():
            weight += (0.1 if weight.ndim > 1 else 0.02) * torch.randn_like(weight)
    # transformers' cache fails on a T5 whose decoder is the deeper.
    cached = "num_decoder_layers" not in OWN.get(family, {})
    model.eval().generate(input_ids=torch.arange(8)[None], max_new_tokens=2, use_cache=cached)
    model.save_pretrained(folder)
    _tokenizer().save_pretrained(folder)


def _merged(settings: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    return settings | {
        key: _merged(settings.get(key) or {}, value) if isinstance(value, dict) else value
        for key, value in own.items()
    }


def _small(config: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in config):
        return config
    depths = [value for key, value in config.items() if DEPTH.fullmatch(key) and _is_size(value)]
    lists = [v for v in config.values() if isinstance(v, list | tuple) and len(v) in depths[:1]]
    kept = _layers_kept(list(zip(*lists, strict=True))) if lists else list(range(2))
    small = {}
    for key, value in config.items():
        if key == "per_layer_config" or key.startswith("_"):
            continue
        if isinstance(value, dict):
            value = _small(value)
        elif value is None and key in ("head_dim", "num_key_value_heads"):
            value = _sized(key, 1)
        elif DEPTH.fullmatch(key) and _is_size(value):
            value = len(kept)
        elif any(value is each for each in lists):
            value = [_sized(key, value[at]) for at in kept]
        elif key in ("mrope_section", "xdrope_section"):
            value = [HEAD_SIZE // 2 - 2 * (len(value) - 1), *[2] * (len(value) - 1)]
        elif key.endswith(("token_id", "token_index")):
            value = _token(key, value)
        else:
            value = _sized(key, value)
        small[key] = value
    grouped = [key for key in small if re.fullmatch("num_(key_value|kv)_heads", key)]
    if grouped and (config[grouped[0]] or 1e9) < config.get("num_attention_heads", 0):
        small[grouped[0]] = HEADS // 2
    if "qk_rope_head_dim" in small:
        small |= {"head_dim": HEAD_SIZE // 2, "qk_head_dim": HEAD_SIZE}
    if small.get("is_encoder_decoder") and "decoder" not in small:
        small["decoder_start_token_id"] = PAD + 1
    return small


def _layers_kept(layers: list[tuple[Any, ...]]) -> list[int]:
    """The first of each kind, and the last."""
    first = {str(kind): at for at, kind in reversed(list(enumerate(layers)))}
    return sorted({*sorted(first.values())[:LAYERS], len(layers) - 1})


def _is_size(value: Any) -> bool:
    return type(value) is int and value > 0


def _sized(key: str, value: Any) -> Any:
    sizes = (size for pattern, size in SIZES.items() if re.fullmatch(pattern, key))
    return next(sizes, value) if _is_size(value) else value


def _token(key: str, value: Any) -> Any:
    named = {"pad": PAD, "eos": PAD + 1, "bos": PAD + 2, "decoder": PAD + 1}
    if (kind := key.partition("_")[0]) in named:
        return named[kind]
    return VOCABULARY - 1 - sum(key.encode()) % 28 if _is_size(value) else value


def _tokenizer() -> Any:
    """One token a byte."""
    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *SPECIAL]
    core = Tokenizer(models.BPE({symbol: at for at, symbol in enumerate(symbols)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    names = dict(zip(("pad_token", "eos_token", "bos_token"), SPECIAL, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names)
