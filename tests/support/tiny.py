"""Tiny random backbones with a tokenizer, made offline, in the shapes that trip other tools up."""

from functools import partial
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<extra_id_0>"]
START, PAD, END = 0, 1, 2
# Paraphrase tasks generate one token, so each label word must be one.
WORDS = ("same", "different")
TEMPLATES = {
    "bart": "<s> $A </s>",
    **dict.fromkeys(("t5", "mt5", "pegasus", "marian"), "$A </s>"),
    # The sentinel stands in for a language code.
    "mbart": "$A </s> <extra_id_0>",
    **dict.fromkeys(("llama", "gemma2", "gemma3_text"), "<s> $A"),
}
# It ends a turn with a token that is not the tokenizer's end token, as Gemma's does.
CHAT_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] }}:{{ m.content | trim }}<mask>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{% endif %}"
)
CHAT_KINDS = ("llama", "gemma3_text")
WINDOW = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
DECODERS = {
    "llama": {},
    "mistral": {"sliding_window": 8},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "gemma": {"head_dim": 16},
    "gemma2": WINDOW | {"head_dim": 16, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 9},
    "gemma3_text": WINDOW | {"head_dim": 16, "query_pre_attn_scalar": 9},
    # These two are not in the table of architectures.
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2},
    "mamba": {},
}


def save_tiny(kind: str, folder: Path, **config) -> Path:
    """Write a model of this `kind` to `folder`, the same every time, and return `folder`."""
    tokenizer = tiny_tokenizer(kind)
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        shared = {"vocab_size": len(tokenizer), "pad_token_id": PAD, "eos_token_id": END}
        own = {"bart": _bart, "t5": _t5, "mt5": partial(_t5, kind="mt5"), "gpt2": _gpt2}
        general = partial(_decoder if kind in DECODERS else _encoder_decoder, kind)
        model = own.get(kind, general)(shared | config)
        # Norms and biases start as ones and zeros, which would hide a mix-up between two of them.
        for weight in model.parameters():
            if weight.ndim == 1:
                weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def tiny_tokenizer(kind: str):
    """One token a byte, but for `WORDS`, so that any text comes back as it went in."""
    merges = [(word[:i], word[i]) for word in WORDS for i in range(1, len(word))]
    tokens = SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in merges]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing(
        single=TEMPLATES.get(kind, "$A"),
        special_tokens=[(each, SPECIAL.index(each)) for each in SPECIAL],
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        pad_token="<pad>",
        eos_token="</s>",
        unk_token="<unk>",
        mask_token="<mask>",
        extra_special_tokens=["<extra_id_0>"],
        chat_template=CHAT_TEMPLATE if kind in CHAT_KINDS else None,
    )


def _bart(settings):
    shape = {
        "d_model": 32,
        "encoder_layers": 2,
        "decoder_layers": 3,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 48,
        "decoder_ffn_dim": 64,
        "init_std": 0.2,
        "bos_token_id": START,
        "decoder_start_token_id": END,
    }
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(**shape | settings))
    model.final_logits_bias.normal_(std=0.1)
    # As bart-base does. Nothing of ours may pick these up.
    model.generation_config.update(no_repeat_ngram_size=3, num_beams=4, early_stopping=True)
    return model


def _t5(settings, kind="t5"):
    shape = {
        "d_model": 32,
        "num_heads": 3,
        "d_kv": 16,
        "d_ff": 48,
        "num_layers": 3,
        "num_decoder_layers": 2,
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": False,
        "decoder_start_token_id": PAD,
    }
    config = transformers.AutoConfig.for_model(kind, **shape | settings)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if not getattr(config, "scale_decoder_outputs", False):
        # As in T5 1.1 and Flan-T5, the output head is a matrix of its own.
        model.lm_head.weight = torch.nn.Parameter(0.4 * torch.randn_like(model.shared.weight))
    return model


def _encoder_decoder(kind, settings):
    shape = {"d_model": 32, "scale_embedding": True, "decoder_start_token_id": PAD}
    for side in ("encoder", "decoder"):
        shape |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}
    shape |= {"init_std": 0.2, "decoder_vocab_size": settings["vocab_size"]}
    config = transformers.AutoConfig.for_model(kind, **shape | settings)
    return transformers.AutoModelForSeq2SeqLM.from_config(config)


def _decoder(kind, settings):
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    shape |= {"initializer_range": 0.2, "bos_token_id": START, "num_attention_heads": 4}
    shape |= {} if kind in ("opt", "mamba") else {"num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **shape | DECODERS[kind] | settings)
    return transformers.AutoModelForCausalLM.from_config(config)


def _gpt2(settings):
    shape = {"n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.2, "bos_token_id": END}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape | settings))
