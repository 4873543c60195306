"""A prompt or a prefix on a transformers model, for the caller's own training loop."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from promptrig.api.checks import checked
from promptrig.config.catalogue import DEFAULT_POSITIONS
from promptrig.config.run_specs import Decoding, ModelSpec, Position, Start
from promptrig.errors import UserError
from promptrig.methods.seq2seq import Seq2Seq
from promptrig.network.forward import view
from promptrig.network.packing import Tokens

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
        self.engine = Seq2Seq(model, spec).train(model.training)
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
    model: Any, length: int = 20, position: Position | None = None, start: Start = "vocab"
) -> SteeredModel:
    """Freeze `model` and add trainable vectors: by default to BART's decoder or T5's encoder."""
    return _steer(model, "prompt", length, position, start)


def add_prefix(
    model: Any, length: int = 20, position: Position = "decoder", start: Start = "vocab"
) -> SteeredModel:
    """Freeze `model` and add trainable keys and values to each self-attention on that side."""
    return _steer(model, "prefix", length, position, start)


def _steer(
    model: Any, family: str, length: int, position: Position | None, start: Start
) -> SteeredModel:
    view(model)
    if model.dtype == torch.float16:
        raise UserError("The model is in fp16, where T5 overflows. Load it in float32 or bfloat16.")
    position = position or DEFAULT_POSITIONS[model.config.model_type]
    values = checked({"prompt_length": length, "prompt_position": position, "prompt_start": start})
    return SteeredModel(model, ModelSpec(family=family, max_target_length=ANY_LENGTH, **values))


def _rows(tokens: Tensor, kept: Tensor, name: str) -> list[Tokens]:
    if tokens.ndim != 2 or not len(tokens) or not kept.any(1).all():
        raise UserError(f"{name} must be [batch, length], with a real token in every row.")
    pairs = zip(tokens.cpu().numpy(), kept.cpu().numpy(), strict=True)
    return [row[keep].astype(np.int32) for row, keep in pairs]
