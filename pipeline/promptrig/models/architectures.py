"""The table of architectures: what promptrig needs to know of each beyond its config."""

from dataclasses import dataclass, replace
from functools import cache

from promptrig.errors import UserError
from promptrig.specs import ModelSpec, Position


@dataclass(frozen=True)
class Architecture:
    # The names of the attention's query and value projections, which LoRA updates. None is every
    # linear layer but the output head.
    lora_targets: tuple[str, ...] | None
    decoder_only: bool = False
    # Where a prompt goes by default. For BART and T5 this follows the SPC paper.
    prompt_position: Position = "encoder"
    # Whether every text begins with the tokenizer's start token. Generation then forces it.
    starts_with_bos: bool = False
    # None is the tokenizer's own.
    mask_token: str | None = None
    # A key of `promptrig.runs.model.BACKENDS`, if there is a faster backend than transformers'.
    packed_backend: str | None = None
    # The key of a method's `DEFAULTS` that it shares with similar architectures.
    defaults: str | None = None
    # Whether every layer keeps keys and values, before which a prefix can go.
    takes_prefix: bool = True

    def backend(self, spec: ModelSpec) -> str:
        """It refuses what the architecture cannot do, before any weights are fetched."""
        if spec.backend == "packed" and not self.packed_backend:
            raise UserError("This architecture has no packed backend. Leave `backend` unset.")
        backend = (spec.backend != "transformers" and self.packed_backend) or "transformers"
        on_encoder = spec.prompt_position in ("encoder", "both")
        if spec.family == "prefix" and not self.takes_prefix:
            raise UserError(
                "Some layers of this model keep no keys and values, so it takes no prefix. Choose "
                "a prompt or LoRA."
            )
        if on_encoder and self.decoder_only and spec.family in ("prompt", "prefix"):
            raise UserError(
                "This model has no encoder. Choose a prefix_dec method, or the prompt_position "
                "decoder."
            )
        if on_encoder and spec.family == "prefix" and backend == "transformers":
            raise UserError(
                "transformers' encoders take no prefix, so this needs the packed backend of BART "
                "or T5. Choose a prefix_dec method."
            )
        return backend


QUERY_AND_VALUE = ("q_proj", "v_proj")
T5 = Architecture(("q", "v"), mask_token="<extra_id_0>", packed_backend="packed_t5", defaults="t5")
DECODER = Architecture(None, decoder_only=True, prompt_position="decoder", defaults="decoder_only")
LLAMA = replace(DECODER, lora_targets=QUERY_AND_VALUE, packed_backend="packed_causal")

# By the `model_type` in a model's config.json. Any other is looked up in transformers.
ARCHITECTURES = {
    "bart": Architecture(
        QUERY_AND_VALUE,
        prompt_position="decoder",
        starts_with_bos=True,
        packed_backend="packed_bart",
    ),
    "t5": T5,
    "mt5": T5,
    "mbart": Architecture(QUERY_AND_VALUE),
    "marian": Architecture(QUERY_AND_VALUE),
    "gpt2": replace(LLAMA, lora_targets=("c_attn",)),
    "llama": LLAMA,
    "mistral": LLAMA,
    "qwen2": LLAMA,
    "qwen3": LLAMA,
    "gemma": LLAMA,
    "gemma2": LLAMA,
    "gemma3_text": LLAMA,
}


def get_architecture(model_type: str, model: str = "This") -> Architecture:
    """The error calls the model `model`."""
    if found := ARCHITECTURES.get(model_type) or _from_transformers(model_type):
        return found
    raise UserError(
        f"{model} is a {model_type} model, which transformers does not load as a causal or "
        "sequence-to-sequence language model. promptrig runs no code from a model's repository."
    )


@cache
def _from_transformers(model_type: str) -> Architecture | None:
    """This imports torch, which takes seconds. So the table lists the common types."""
    import transformers
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as LORA_TARGETS
    from transformers.models.auto import modeling_auto as auto

    targets = tuple(LORA_TARGETS.get(model_type, ())) or None
    if model_type in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        return Architecture(targets, defaults="t5" if "t5" in model_type else None)
    # BERT and its kin have a causal class too, but their weights were not trained for it.
    is_masked = model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if is_masked or model_type not in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return None
    layers = getattr(transformers.AutoConfig.for_model(model_type), "layer_types", None) or ()
    attention = {"full_attention", "sliding_attention", "chunked_attention"}
    return replace(DECODER, lora_targets=targets, takes_prefix=attention.issuperset(layers))
