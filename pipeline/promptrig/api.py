"""The Python API, which the package's root exports. docs/api.md describes it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from promptrig.analogy import mining
from promptrig.analogy.definition import Analogy
from promptrig.analogy.text import normalise
from promptrig.config.resolve import method_defaults
from promptrig.config.validate import checked
from promptrig.console import say
from promptrig.data.fields import as_text, find
from promptrig.data.json_tables import DECODER
from promptrig.data.prepared import Output
from promptrig.data.template import Input, Message
from promptrig.errors import UserError
from promptrig.files import read_json
from promptrig.methods.virtual_tokens import Initialisation, Position
from promptrig.models.architectures import get_architecture
from promptrig.models.base import IGNORED_LABEL, States, Tokens
from promptrig.registry import METHODS
from promptrig.runs.folder import RECORD, RunFolder
from promptrig.runs.model import attach_method, check_beams
from promptrig.runs.trained import Predictor
from promptrig.specs import Decoding, ModelSpec, RunSpec

# Shorter than any model's limit: each batch is checked as it comes.
ANY_LENGTH = 1

# A text, a row with the run's columns, or a conversation.
Given = str | Mapping[str, Any] | list[Message]


@dataclass(frozen=True)
class SteeredOutput:
    # The mean cross-entropy of the labels.
    loss: Tensor
    # [labels, vocabulary]: a row for each label that is not -100, in their order.
    logits: Tensor
    spc_inputs: States


class SteeredModel(nn.Module):
    """A frozen model, and `method`, the module that holds all that is trained."""

    def __init__(self, model: Any, spec: ModelSpec) -> None:
        super().__init__()
        self.engine = attach_method(model, spec).train(model.training)
        self.training = model.training

    @property
    def method(self) -> nn.Module:
        return self.engine.method

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, *, labels: Tensor
    ) -> SteeredOutput:
        """Takes a batch as transformers does: labels are padded with -100.

        A decoder-only model's labels repeat its `input_ids`, with -100 before the answer too.
        """
        labelled, real = labels != IGNORED_LABEL, self._real(input_ids, attention_mask)
        if not self.engine.network.encoder:
            labelled, real = _answer_and_source(labelled, real)
        targets = _rows(labels, labelled, "labels")
        sources = self._sources(input_ids, real, max(map(len, targets)))
        with self._autocast():
            logits, states = self.engine.teacher_force(sources, targets, states=True)
        assert states is not None
        loss = functional.cross_entropy(logits.float(), labels[labelled].to(logits.device))
        return SteeredOutput(loss, logits, states)

    def generate(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        *,
        num_beams: int = 1,
        max_new_tokens: int = 64,
    ) -> Tensor:
        """Tokens as transformers gives them: padded, after the start tokens or the input.

        Dropout is off.
        """
        decoding = Decoding(**checked({"num_beams": num_beams, "max_new_tokens": max_new_tokens}))
        real, engine = self._real(input_ids, attention_mask), self.engine
        sources = self._sources(input_ids, real, max_new_tokens)
        check_beams(engine, decoding)
        try:
            with self._autocast():
                found = engine.eval().search(sources, decoding)
        finally:
            engine.train(self.training)
        rows = [torch.tensor([*engine.start_tokens, *tokens]) for tokens in found]
        padding = engine.end_tokens[0] if self._padding is None else self._padding
        tokens = pad_sequence(rows, batch_first=True, padding_value=padding).to(input_ids.device)
        return tokens if engine.network.encoder else torch.cat([input_ids, tokens], 1)

    @property
    def _padding(self) -> int | None:
        return getattr(self.engine.backbone.config, "pad_token_id", None)

    def _real(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        if attention_mask is not None:
            return attention_mask.bool()
        # A decoder-only model's padding token is often its end token too.
        if self._padding is None or not self.engine.network.encoder:
            return torch.ones_like(input_ids, dtype=torch.bool)
        return input_ids != self._padding

    def _sources(self, input_ids: Tensor, real: Tensor, target_length: int) -> list[Tokens]:
        self.engine.check_target_fits(target_length)
        sources = _rows(input_ids, real, "input_ids")
        longest = max(map(len, sources))
        if (fitting := self.engine.fit_source(longest, target_length)) < longest:
            raise UserError(
                f"input_ids has {longest} tokens, and the model has room for {fitting}. "
                "Truncate them in the tokenizer."
            )
        return sources

    def _autocast(self) -> torch.autocast:
        kind = self.engine.device.type
        held_in_bf16 = self.engine.backbone.dtype == torch.bfloat16
        return torch.autocast(kind, torch.bfloat16, held_in_bf16 or torch.is_autocast_enabled(kind))


def _answer_and_source(labelled: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """The masks of the two parts of a decoder-only model's rows."""
    if labelled.shape != real.shape:
        raise UserError("A decoder-only model's labels must have the shape of its input_ids.")
    # Nothing predicts a row's first token.
    answer = labelled & real & (real.cumsum(1) > 1)
    source = real & (answer.cumsum(1) == 0)
    if (real & ~source & ~answer).any():
        raise UserError("Each row's labels must run from the answer's start to the row's end.")
    return answer, source


def add_prompt(
    model: Any, length: int = 20, position: Position | None = None, start: Initialisation = "vocab"
) -> SteeredModel:
    """Freeze `model` and add trainable vectors: by default to its input, or BART's decoder's."""
    return _steer(model, "prompt", length, position, start)


def add_prefix(
    model: Any, length: int = 20, position: Position = "decoder", start: Initialisation = "vocab"
) -> SteeredModel:
    """Freeze `model` and add trainable keys and values to each self-attention on that side."""
    return _steer(model, "prefix", length, position, start)


def _steer(
    model: Any, family: str, length: int, position: Position | None, start: Initialisation
) -> SteeredModel:
    architecture = get_architecture(model.config.model_type)
    if not model.can_generate() or model.config.is_encoder_decoder == architecture.decoder_only:
        loader = "AutoModelForCausalLM" if architecture.decoder_only else "AutoModelForSeq2SeqLM"
        raise UserError(f"A {type(model).__name__} cannot be tuned. Use {loader}.")
    if model.dtype == torch.float16:
        raise UserError("The model is in fp16, where T5 overflows. Load it in float32 or bfloat16.")
    if start not in ("rand", "vocab"):
        raise UserError(f"start should be 'rand' or 'vocab', not {start!r}.")
    position = (
        position or method_defaults(METHODS["prompt"], model.config.model_type)["prompt_position"]
    )
    values: dict[str, Any] = checked({"prompt_length": length, "prompt_position": position}) | {
        "prompt_start": start
    }
    values |= dict.fromkeys(("max_source_length", "max_target_length"), ANY_LENGTH)
    return SteeredModel(model, ModelSpec(family=family, **values))


def _rows(tokens: Tensor, kept: Tensor, name: str) -> list[Tokens]:
    if tokens.ndim != 2 or not len(tokens) or not kept.any(1).all():
        raise UserError(f"{name} must be [batch, length], with a real token in every row.")
    pairs = zip(tokens.cpu().numpy(), kept.cpu().numpy(), strict=True)
    return [row[keep].astype(np.int32) for row, keep in pairs]


class TrainedRun:
    def __init__(self, run: RunFolder, device: torch.device | None = None) -> None:
        self.spec: RunSpec = run.spec
        self.metrics: dict[str, float] = run.record.metrics
        self.warnings: list[str] = run.record.warnings
        self.record: dict[str, Any] = read_json(run.path / RECORD)
        self._predictor = Predictor(run, device)
        self._inputs = run.inputs
        # The columns that it was trained on.
        self.columns: tuple[str, ...] = self._inputs.columns

    def generate(
        self,
        texts: Sequence[Given],
        *,
        num_beams: int | None = None,
        max_new_tokens: int | None = None,
    ) -> list[str]:
        """One output for each text or row, with the run's decoding settings but for those given."""
        outputs = self.predict(texts, num_beams=num_beams, max_new_tokens=max_new_tokens)
        return [output.text for output in outputs]

    def predict(
        self,
        texts: Sequence[Given],
        *,
        num_beams: int | None = None,
        max_new_tokens: int | None = None,
    ) -> list[Output]:
        """As `generate`, with each label's probability where the run scores labels."""
        if isinstance(texts, str | Mapping):
            raise UserError("generate takes a list of texts. Put a single text in a list.")
        changes = checked({"num_beams": num_beams, "max_new_tokens": max_new_tokens})
        inputs = list(map(self._input, texts))
        decoding = self.spec.model_copy(update=changes)
        return self._predictor.answer(inputs, decoding, to_the_end=max_new_tokens is None)

    def _input(self, given: Given) -> Input:
        if isinstance(given, str):
            return self._inputs.of_line(given)
        if isinstance(given, list):
            given = {self.columns[0]: given}
        if missing := [column for column in self.columns if not _has(given, column)]:
            raise UserError(f"A row lacks `{missing[0]}`. The run reads {', '.join(self.columns)}.")
        # As in a file, a column's name may lead into a value, and a value may be a conversation.
        row = DECODER.decode(json.dumps(dict(given), default=str))
        cells = {each: as_text(find(row, each, "A row"), each, "A row") for each in self.columns}
        return self._inputs.of_row(cells)


def _has(row: Mapping[str, Any], column: str) -> bool:
    return column in row or column.partition(".")[0] in row


def load_run(path: str | PathLike[str], device: str | torch.device | None = None) -> TrainedRun:
    """The run in a folder, on the backbone that it was trained with. By default on any GPU."""
    run = RunFolder.open(Path(path).expanduser())
    return TrainedRun(run, None if device is None else torch.device(device))


def mine_analogies(phrases: Iterable[str]) -> Sequence[Analogy]:
    """Each formal analogy among the phrases once, with its terms as Treebank tokens."""
    if isinstance(phrases, str):
        raise UserError("mine_analogies takes a list of phrases, not one text.")
    mined = mining.mine_analogies(map(normalise, phrases))
    for note in mined.notes:
        say(note)
    return mined.analogies
