"""The Python API, which the package's root exports. docs/api.md describes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from promptrig.analogy import mining
from promptrig.analogy.definition import Analogy
from promptrig.analogy.text import normalise
from promptrig.config.validate import checked
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.models.architectures import get_architecture
from promptrig.models.base import Tokens
from promptrig.models.hardware import Hardware, choose_hardware
from promptrig.models.packed.model import PackedModel
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import attach_method, load_trained
from promptrig.specs import Decoding, Initialisation, ModelSpec, Position, RunSpec

IGNORED_LABEL = -100
# Shorter than any model's limit: each batch is checked as it comes.
ANY_LENGTH = 1


class SPCInputs(NamedTuple):
    """The arguments of `SPCLoss`. Any prompt's positions come first."""

    encoder_embeddings: Tensor
    decoder_embeddings: Tensor
    decoder_output: Tensor
    source_mask: Tensor
    target_mask: Tensor


@dataclass(frozen=True)
class SteeredOutput:
    # The mean cross-entropy of the labels.
    loss: Tensor
    # [labels, vocabulary]: a row for each label that is not -100, in their order.
    logits: Tensor
    spc_inputs: SPCInputs


class SteeredModel(nn.Module):
    """A frozen BART or T5, and `method`, the module that holds all that is trained."""

    def __init__(self, model: Any, spec: ModelSpec) -> None:
        super().__init__()
        self.engine = cast(PackedModel, attach_method(model, spec)).train(model.training)
        self.training = model.training

    @property
    def method(self) -> nn.Module:
        return self.engine.method

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, *, labels: Tensor
    ) -> SteeredOutput:
        """Takes a batch as transformers does: labels are padded with -100."""
        labelled = labels != IGNORED_LABEL
        targets = _rows(labels, labelled, "labels")
        self.engine.check_target_fits(max(map(len, targets)))
        with self._autocast():
            logits, source, target = self.engine.teacher_force(
                self._sources(input_ids, attention_mask), targets
            )
        spc_inputs = SPCInputs(
            source.packing.pad(source.embedded).float(),
            target.packing.pad(target.embedded).float(),
            target.packing.pad(target.hidden).float(),
            source.packing.real,
            target.packing.real,
        )
        loss = functional.cross_entropy(logits, labels[labelled].to(logits.device))
        return SteeredOutput(loss, logits, spc_inputs)

    def generate(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        *,
        num_beams: int = 1,
        max_new_tokens: int = 64,
    ) -> Tensor:
        """Tokens as transformers gives them, start tokens first and padded. Dropout is off."""
        decoding = Decoding(**checked({"num_beams": num_beams, "max_new_tokens": max_new_tokens}))
        sources, engine = self._sources(input_ids, attention_mask), self.engine
        try:
            with self._autocast():
                found = engine.eval().search(sources, decoding)
        finally:
            engine.train(self.training)
        rows = [torch.tensor([*engine.network.start_tokens, *tokens]) for tokens in found]
        padding = engine.backbone.config.pad_token_id
        return pad_sequence(rows, batch_first=True, padding_value=padding).to(input_ids.device)

    def _sources(self, input_ids: Tensor, attention_mask: Tensor | None) -> list[Tokens]:
        if attention_mask is None:
            attention_mask = input_ids != self.engine.backbone.config.pad_token_id
        sources = _rows(input_ids, attention_mask.bool(), "input_ids")
        longest = max(map(len, sources))
        if (fitting := self.engine.fit_source(longest)) < longest:
            raise UserError(
                f"input_ids has {longest} tokens, and the model has room for {fitting}. "
                "Truncate them in the tokenizer."
            )
        return sources

    def _autocast(self) -> torch.autocast:
        kind = self.engine.device.type
        held_in_bf16 = self.engine.backbone.dtype == torch.bfloat16
        return torch.autocast(kind, torch.bfloat16, held_in_bf16 or torch.is_autocast_enabled(kind))


def add_prompt(
    model: Any, length: int = 20, position: Position | None = None, start: Initialisation = "vocab"
) -> SteeredModel:
    """Freeze `model` and add trainable vectors: by default to BART's decoder or T5's encoder."""
    return _steer(model, "prompt", length, position, start)


def add_prefix(
    model: Any, length: int = 20, position: Position = "decoder", start: Initialisation = "vocab"
) -> SteeredModel:
    """Freeze `model` and add trainable keys and values to each self-attention on that side."""
    return _steer(model, "prefix", length, position, start)


def _steer(
    model: Any, family: str, length: int, position: Position | None, start: Initialisation
) -> SteeredModel:
    architecture = get_architecture(model.config.model_type, decoder_only=False)
    if not architecture.packed_backend:
        raise UserError(f"This is a {model.config.model_type} model. This needs bart or t5.")
    if not hasattr(model, "lm_head") or not model.config.is_encoder_decoder:
        raise UserError(f"A {type(model).__name__} cannot be tuned. Use AutoModelForSeq2SeqLM.")
    if model.dtype == torch.float16:
        raise UserError("The model is in fp16, where T5 overflows. Load it in float32 or bfloat16.")
    position = position or architecture.prompt_position
    values = checked({"prompt_length": length, "prompt_position": position, "prompt_start": start})
    return SteeredModel(model, ModelSpec(family=family, max_target_length=ANY_LENGTH, **values))


def _rows(tokens: Tensor, kept: Tensor, name: str) -> list[Tokens]:
    if tokens.ndim != 2 or not len(tokens) or not kept.any(1).all():
        raise UserError(f"{name} must be [batch, length], with a real token in every row.")
    pairs = zip(tokens.cpu().numpy(), kept.cpu().numpy(), strict=True)
    return [row[keep].astype(np.int32) for row, keep in pairs]


class TrainedRun:
    def __init__(self, run: RunFolder, device: torch.device) -> None:
        self.spec: RunSpec = run.spec
        self.metrics: dict[str, float] = run.metrics
        self.warnings: list[str] = run.warnings
        self.record: dict[str, Any] = run.record
        self._loaded = load_trained(run)
        # In bf16, a text's output would depend on the other texts in its batch.
        self._loaded.model.put_on(Hardware(device, bf16=False))

    def generate(
        self,
        texts: Sequence[str],
        *,
        num_beams: int | None = None,
        max_new_tokens: int | None = None,
    ) -> list[str]:
        """One output for each text, with the run's decoding settings but for those given."""
        if isinstance(texts, str):
            raise UserError("generate takes a list of texts. Put a single text in a list.")
        changes = checked({"num_beams": num_beams, "max_new_tokens": max_new_tokens})
        tokenizer = self._loaded.tokenizer
        tokenizer.truncated.clear()
        tokenizer.unreadable.clear()
        outputs = self._loaded.generate(list(texts), self.spec.model_copy(update=changes), "given")
        if tokenizer.truncated or tokenizer.unreadable:
            say("\n".join(self._loaded.notes()))
        return outputs


def load_run(path: str | PathLike[str], device: str | torch.device | None = None) -> TrainedRun:
    """The run in a folder, on the backbone that it was trained with. By default on any GPU."""
    run = RunFolder.open(Path(path).expanduser())
    return TrainedRun(run, choose_hardware().device if device is None else torch.device(device))


def mine_analogies(phrases: Iterable[str]) -> Sequence[Analogy]:
    """Each formal analogy among the phrases once, with its terms as Treebank tokens."""
    if isinstance(phrases, str):
        raise UserError("mine_analogies takes a list of phrases, not one text.")
    mined = mining.mine_analogies(map(normalise, phrases))
    for note in mined.notes:
        say(note)
    return mined.analogies
