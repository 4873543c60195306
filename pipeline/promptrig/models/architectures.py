"""The table of architectures: what promptrig needs to know of each beyond its config."""

from dataclasses import dataclass, replace
from functools import cache

from promptrig.errors import UserError
from promptrig.specs import ModelSpec


@dataclass(frozen=True)
class Architecture:
    decoder_only: bool = False
    # The class of transformers that loads it.
    loader: str = "AutoModelForSeq2SeqLM"
    # Whether every text begins with the tokenizer's start token. Generation then forces it.
    starts_with_bos: bool = False
    # None is the tokenizer's own.
    mask_token: str | None = None
    # A key of `promptrig.runs.model.BACKENDS`, if there is a faster backend than transformers'.
    packed_backend: str | None = None
    # The key of a method's `defaults` that it shares with similar architectures.
    defaults: str | None = None
    # Whether transformers' code for it can take these virtual tokens.
    takes_prompt: bool = True
    takes_prefix: bool = True

    def backend(self, spec: ModelSpec) -> str:
        """It refuses what the architecture cannot do, before any weights are fetched."""
        if spec.backend == "packed" and not self.packed_backend:
            raise UserError("This architecture has no packed backend. Leave `backend` unset.")
        backend = (spec.backend != "transformers" and self.packed_backend) or "transformers"
        spec.tuning.check(self, backend)
        return backend


T5 = Architecture(mask_token="<extra_id_0>", packed_backend="packed_t5", defaults="t5")
DECODER = Architecture(decoder_only=True, loader="AutoModelForCausalLM", defaults="decoder_only")
LLAMA = replace(DECODER, packed_backend="packed_causal")

# By the `model_type` in a model's config.json. Any other is looked up in transformers.
ARCHITECTURES = {
    "bart": Architecture(starts_with_bos=True, packed_backend="packed_bart"),
    "t5": T5,
    "mt5": T5,
    "mbart": Architecture(),
    "marian": Architecture(),
    "gpt2": LLAMA,
    "llama": LLAMA,
    "mistral": LLAMA,
    "qwen2": LLAMA,
    "qwen3": LLAMA,
    "gemma": LLAMA,
    "gemma2": LLAMA,
    "gemma3_text": LLAMA,
}


# What the sweep in tools/families found, beyond what a model's config shows.
UNSUPPORTED = {
    "needs an image or a sound with every text": (
        *("blip", "blip-2", "florence2", "instructblip", "instructblipvideo", "kosmos-2"),
        *("musicgen", "musicgen_melody", "pix2struct", "pp_formulanet", "shieldgemma2", "trocr"),
        *("voxtral_realtime", "whisper"),
    ),
    "does not read and write its text from left to right": (
        *("cpmant", "diffusion_gemma", "paligemma", "prophetnet", "xlnet"),
    ),
    "does not generate as it trains, without an image": ("git", "kosmos-2.5", "unlimited_ocr"),
    "only drafts tokens for another model": ("gemma4_assistant", "gemma4_unified_assistant"),
    "has no layers and output head of transformers' usual form": ("blt", "fsmt", "nemotron_h_omni"),
}
NO_PREFIX = (
    "bert-generation",
    "mimo_v2_flash",
    "openai-gpt",
    "rwkv",
    "switch_transformers",
    "xlstm",
)
NO_PROMPT = ("deepseek_v4",)


def get_architecture(model_type: str, model: str = "This") -> Architecture:
    """The error calls the model `model`."""
    if model_type in ARCHITECTURES:
        return ARCHITECTURES[model_type]
    for reason, types in UNSUPPORTED.items():
        if model_type in types:
            raise UserError(f"{model} is a {model_type} model, which {reason}.")
    if found := _from_transformers(model_type):
        prompt, prefix = model_type not in NO_PROMPT, model_type not in NO_PREFIX
        return replace(found, takes_prompt=prompt, takes_prefix=prefix)
    raise UserError(
        f"{model} is a {model_type} model, which transformers does not load as a causal or "
        "sequence-to-sequence language model. promptrig runs no code from a model's repository."
    )


@cache
def _from_transformers(model_type: str) -> Architecture | None:
    """This imports torch, which takes seconds. So the table lists the common types."""
    from transformers import CONFIG_MAPPING
    from transformers.models.auto import modeling_auto as auto

    if model_type not in CONFIG_MAPPING:
        return None
    # A multimodal wrapper around a decoder-only model.
    wraps_text = "text_config" in CONFIG_MAPPING[model_type].sub_configs
    if model_type in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        if wraps_text:
            return replace(DECODER, loader="AutoModelForSeq2SeqLM")
        return Architecture(defaults="t5" if "t5" in model_type else None)
    # BERT and its kin have a causal class too, but their weights were not trained for it.
    if model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return None
    # The causal classes of these two give a model of a type that transformers cannot load again.
    if model_type in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - {"emu3", "mllama"}:
        return DECODER
    if wraps_text and model_type in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return replace(DECODER, loader="AutoModelForImageTextToText")
    return None
