"""One method on one family: planned, trained with SPC, compared with transformers and exported."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from promptrig import UserError, export_run, load_run
from promptrig.config.params import OwnTask, Params
from promptrig.config.resolve import Resolver
from promptrig.data.prepared import write_prepared
from promptrig.models.architectures import get_architecture
from promptrig.runs.model import LoadedModel, build_model, trainable_weights
from promptrig.runs.runner import Runner
from promptrig.specs import Decoding, RunSpec
from promptrig.tasks.text import TextTask
from tools.families.miniatures import save_miniature

METHODS = {
    "Fine-tuning": "spc_finetune",
    "LoRA": "spc_lora",
    "Prompt": "spc_prompt_vocab",
    "Prefix": "spc_prefix_dec_vocab",
}
AGREES, NO_EXPORT, REFUSED, NOT_TRIED = "yes", "no export", "refused", "not tried"
PAIRS = [("the cat", "purrs"), ("a long way north", "so cold"), ("x", "why")]
SETTINGS = {"epochs": 2, "num_beams": 2, "max_new_tokens": 4, "precision": "fp32"}
SETTINGS |= {"max_source_length": 32, "max_target_length": 12, "warmup": 0}
PROMPT_LENGTH = 3
TOLERANCE = 2e-3


def try_method(model: Path, method: str, folder: Path) -> tuple[str, str]:
    """The outcome, and the message of a refusal. It raises if promptrig is wrong or crashes."""
    try:
        spec = _spec(model, method)
        trainable_weights(spec)
    except UserError as error:
        return REFUSED, str(error)
    _compare_before_training(build_model(spec))
    rows = [{"id": s, "source": s, "target": t, "baseline": s} for s, t in PAIRS]
    splits = {"train": rows, "validation": [], "test": rows}
    write_prepared(folder / "data", splits, description="", read=6, dropped={}, inputs={})
    run = Runner(TextTask(folder / "data", spec), "").run(folder / "run")
    assert not run.record.error, run.record.error
    texts = [source for source, _ in PAIRS]
    predicted = load_run(run.path, "cpu").generate(texts)
    assert predicted == [row["prediction"] for row in run.predictions()], "predict differs"
    try:
        card = (export_run(run.path, folder / "export") / "README.md").read_text()
    except UserError as error:
        return NO_EXPORT, str(error)
    names: dict[str, Any] = {"folder": str(folder / "export"), "texts": texts}
    exec(re.findall("```python(.*?)```", card, re.DOTALL)[0], names)
    assert names["outputs"] == predicted, "the export differs"
    return AGREES, ""


def _spec(model: Path, method: str) -> RunSpec:
    task = OwnTask(file="data.csv", source=("source",), target="target", backbone=str(model))
    settings = SETTINGS | {"prompt_length": PROMPT_LENGTH}
    params = {
        "profile": "own",
        "own_tasks": {"task": task},
        "overrides": {"task": {"all": settings}},
    }
    return Resolver(Params.model_validate(params)).run("task", method, 0)


@torch.no_grad()
def _compare_before_training(loaded: LoadedModel) -> None:
    """A padded batch against transformers on each example alone, and then cached generation.

    A prompt starts as the first tokens of the vocabulary, as a decoder-only model's prefix does.
    """
    model, spec = loaded.model.eval(), loaded.spec
    sources, targets = loaded.tokenizer.examples(PAIRS)
    if not (model.network.encoder and spec.family == "prefix"):
        plain = getattr(transformers, loaded.ref.architecture.loader).from_pretrained(spec.backbone)
        pairs = zip(sources, targets, strict=True)
        expected = torch.cat([_plain_logits(plain, loaded, *pair) for pair in pairs])
        _check_close(model.teacher_force(sources, targets)[0], expected, "logits differ")
    for source, output in zip(
        sources, model.search(sources, Decoding(max_new_tokens=4)), strict=True
    ):
        tokens = np.array([*model.start_tokens[1:], *output], np.int32)
        logits = model.teacher_force([source], [tokens])[0][-len(output) :]
        # A forced first token may not be repeated.
        logits[0, list(model.start_tokens[1:])] = -torch.inf
        chosen = logits[range(len(output)), output]
        _check_close(chosen, logits.amax(1), "generation differs")


def _plain_logits(plain: Any, loaded: LoadedModel, source: Any, target: Any) -> torch.Tensor:
    prompt = list(range(loaded.spec.prompt_length or 0))
    if not loaded.model.network.encoder:
        inputs = {"input_ids": [*prompt, *source, *target[:-1]]}
    elif loaded.spec.prompt_position == "decoder":
        start = loaded.model.start_tokens[0]
        inputs = {"input_ids": list(source), "decoder_input_ids": [*prompt, start, *target[:-1]]}
    else:
        # From labels, transformers finds the decoder's first token itself.
        inputs = {"input_ids": [*prompt, *source], "labels": list(target)}
    tensors = {name: torch.tensor([tokens]).long() for name, tokens in inputs.items()}
    mask = torch.ones_like(tensors["input_ids"])
    return torch.as_tensor(plain(**tensors, attention_mask=mask).logits[0, -len(target) :])


def _check_close(found: torch.Tensor, expected: torch.Tensor, fault: str) -> None:
    error = float((found - expected).norm() / expected.norm())
    assert error < TOLERANCE, f"{fault}, by {error:.2g}"


def try_family(family: str, folder: Path) -> tuple[str, ...]:
    """An outcome for each of `METHODS`."""
    try:
        loader = get_architecture(family).loader
    except UserError:
        return (REFUSED,) * len(METHODS)
    try:
        save_miniature(family, loader, folder / "model")
    except Exception:  # In transformers alone, and in any way.
        return (NOT_TRIED,) * len(METHODS)
    return tuple(try_method(folder / "model", each, folder / each)[0] for each in METHODS.values())
