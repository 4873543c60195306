"""What transformers and PEFT cannot represent. This imports nothing heavy."""

from promptrig.errors import UserError
from promptrig.runs.folder import RunFolder

WHOLE_MODELS = ("finetune", "causal")


def check_exportable(run: RunFolder) -> None:
    spec = run.spec
    if spec.family == "untuned":
        raise UserError(f"{run.path} trained nothing. Load {spec.backbone} itself.")
    if spec.family == "prompt" and spec.prompt_position != "encoder":
        reason = (
            "PEFT has no prompt on the decoder, so it would load this one and give other text. "
            "A prompt trained with prompt_position encoder can be exported"
        )
    elif spec.family == "prefix" and spec.prompt_position != "decoder":
        reason = (
            "PEFT has no prefix on the encoder, so it would load this one and give other text. "
            "The prefix_dec methods can be exported"
        )
    elif spec.family not in (*WHOLE_MODELS, "lora", "prompt", "prefix"):
        reason = f"neither transformers nor PEFT knows the method {spec.method}"
    else:
        return
    raise UserError(
        f"{run.path} cannot be exported: {reason}. To use this run, call `promptrig predict`, "
        "or promptrig.load_run in Python."
    )
