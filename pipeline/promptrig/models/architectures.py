"""The table of architectures: what promptrig needs to know of each beyond its config."""

from dataclasses import dataclass

from promptrig.errors import UserError
from promptrig.specs import ModelSpec, Position


@dataclass(frozen=True)
class Architecture:
    # The names of the attention's query and value projections, which LoRA updates.
    lora_targets: tuple[str, ...]
    decoder_only: bool = False
    # Where a prompt goes by default. For BART and T5 this follows the SPC paper.
    prompt_position: Position = "encoder"
    # Whether every text begins with the tokenizer's start token. Generation then forces it.
    starts_with_bos: bool = False
    # None is the tokenizer's own.
    mask_token: str | None = None
    # A key of `promptrig.runs.model.BACKENDS`, if there is a faster backend than transformers'.
    packed_backend: str | None = None

    def backend(self, spec: ModelSpec) -> str:
        if spec.backend == "packed" and not self.packed_backend:
            raise UserError("This architecture has no packed backend. Leave `backend` unset.")
        return (spec.backend != "transformers" and self.packed_backend) or "transformers"


# By the `model_type` in a model's config.json.
ARCHITECTURES = {
    "bart": Architecture(
        ("q_proj", "v_proj"),
        prompt_position="decoder",
        starts_with_bos=True,
        packed_backend="packed_bart",
    ),
    "t5": Architecture(("q", "v"), mask_token="<extra_id_0>", packed_backend="packed_t5"),
    "gpt2": Architecture(("c_attn",), decoder_only=True, prompt_position="decoder"),
}


def get_architecture(
    model_type: str, model: str = "This", decoder_only: bool | None = None
) -> Architecture:
    """`decoder_only` asks for one kind of model. The error calls the model `model`."""
    known = [
        name for name, each in ARCHITECTURES.items() if decoder_only in (None, each.decoder_only)
    ]
    if model_type not in known:
        raise UserError(f"{model} is a {model_type} model. This needs {' or '.join(known)}.")
    return ARCHITECTURES[model_type]
