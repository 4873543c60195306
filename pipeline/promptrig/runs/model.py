"""A spec's model and tokenizer, freshly initialised or with a run's trained weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from promptrig.data.prepared import Output
from promptrig.data.template import Input, Template
from promptrig.errors import UserError
from promptrig.extensions import Method
from promptrig.models.architectures import ARCHITECTURES, get_architecture
from promptrig.models.base import Tokens, TunedModel
from promptrig.models.hardware import choose_hardware, total_memory
from promptrig.models.hf import TransformersModel
from promptrig.models.loading import cache_first, load_backbone, load_tokenizer, random_backbone
from promptrig.models.packed.bart import PackedBart
from promptrig.models.packed.causal import PackedCausal
from promptrig.models.packed.t5 import PackedT5
from promptrig.models.refs import ModelRef, check_unchanged, find_model
from promptrig.models.tokenizer import TextTokenizer, check_embedded
from promptrig.record import Context
from promptrig.runs.folder import WEIGHTS, RunFolder
from promptrig.specs import MIN_LENGTH, Decoding, ModelSpec, RunSpec
from promptrig.training.batches import generate, label_probabilities

BACKENDS: dict[str, type[TunedModel]] = {
    "transformers": TransformersModel,
    "packed_bart": PackedBart,
    "packed_t5": PackedT5,
    "packed_causal": PackedCausal,
}
# A model with far more positions, and no end token in sight, would otherwise write for hours.
LONGEST_OUTPUT = 1024
# The weight, its gradient and Adam's two moments, in fp32.
BYTES_PER_TRAINED_WEIGHT = 16


@dataclass(frozen=True)
class LoadedModel:
    spec: RunSpec
    ref: ModelRef
    model: TunedModel
    tokenizer: TextTokenizer
    # With only the examples that fit.
    context: Context

    def generate(self, texts: Sequence[Input], decoding: Decoding, label: str = "") -> list[str]:
        return [each.text for each in self.answer(self.tokenizer.sources(texts, label), decoding)]

    def answer(self, sources: Sequence[Tokens], decoding: Decoding) -> list[Output]:
        if labels := self.context.labels:
            found = label_probabilities(self.model, sources, self.tokenizer.targets(labels))
            rows = [dict(zip(labels, row, strict=True)) for row in found]
            return [Output(max(row, key=row.__getitem__), False, row) for row in rows]
        check_beams(self.model, decoding)
        outputs = generate(self.model, sources, decoding)
        return [Output(*self.tokenizer.answer(tokens)) for tokens in outputs]

    def output_limit(self) -> int:
        """The most tokens of a prediction that has not ended by `max_new_tokens`."""
        spec = self.spec
        if spec.max_new_tokens != spec.max_target_length:  # Somebody chose it.
            return spec.max_new_tokens
        room = self.model.output_room(self.tokenizer.context_length) or LONGEST_OUTPUT
        return max(min(room, LONGEST_OUTPUT), spec.max_new_tokens)

    def notes(self) -> list[str]:
        """What the model did not get to see of the texts that were encoded under a label."""
        spec, longest = self.spec, self.model.max_source_length
        notes = []
        if longest < spec.max_source_length:
            notes.append(
                f"Sources are truncated at {longest} tokens, not {spec.max_source_length}, to fit "
                "the model's positions."
            )
        if spec.in_context and (count := len(self.context.examples)) < (spec.shots or 0):
            notes.append(f"Only {count} of {spec.shots} examples fit the model's positions.")
        if self.tokenizer.truncated:
            limits = f"{longest} source or {spec.max_target_length} target tokens"
            notes.append(f"Truncated at {limits}: {_listed(self.tokenizer.truncated)}.")
        if self.tokenizer.unreadable:
            counts = _listed(self.tokenizer.unreadable)
            notes.append(f"With characters that {spec.backbone} cannot read or write: {counts}.")
        return notes


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {what}" for what, count in sorted(counts.items()))


def check_beams(model: TunedModel, decoding: Decoding) -> None:
    """Refuse a search that could not even take its first step."""
    if (beams := decoding.num_beams) == 1:
        return
    # Each beam needs a candidate that goes on, and one for every way to end.
    by_vocabulary = len(model.network.decoder.token_embedding.weight) // (1 + len(model.end_tokens))
    one_step = model.search_bytes(1, Decoding(num_beams=beams, max_new_tokens=1))
    by_memory = total_memory(model.device) * beams // one_step
    limit, cause = min((by_vocabulary, "the model's vocabulary"), (by_memory, "memory"))
    if beams > limit:
        raise UserError(f"num_beams is {beams:,}, and {cause} sets a limit of {limit:,}.")


def memory_shortfall(spec: RunSpec) -> str | None:
    """Why the run cannot fit this machine, whatever its batches. It reads the config alone."""
    hardware = choose_hardware(spec.precision)
    each = 2 if hardware.bf16 else 4
    if spec.tuning.is_large and not spec.tuned_layers:
        each = BYTES_PER_TRAINED_WEIGHT
    needed = each * _weight_count(find_model(spec.backbone, spec.backbone_revision))
    if needed <= (memory := total_memory(hardware.device)):
        return None
    place = "GPU" if hardware.device.type == "cuda" else "machine"
    return (
        f"{spec.method} needs over {needed / 1e9:,.0f} GB of memory on {spec.backbone}, and this "
        f"{place} has {memory / 1e9:,.0f} GB."
    )


@cache
def _weight_count(ref: ModelRef) -> int:
    with torch.device("meta"):
        return int(cache_first(random_backbone, ref).num_parameters())


def attach_method(backbone: Any, spec: ModelSpec, method: Method | None = None) -> TunedModel:
    """Freeze a transformers model, and give it the spec's method and backend."""
    backend = get_architecture(backbone.config.model_type).backend(spec)
    return BACKENDS[backend](backbone, spec, method or spec.tuning)


def trainable_weights(spec: RunSpec) -> int:
    """It refuses a method that the model cannot take, and needs none of its weights."""
    shape = spec.model_dump(include={*ModelSpec.model_fields, *(spec.model_extra or ())})
    if (ref := find_model(spec.backbone, spec.backbone_revision)).model_type not in ARCHITECTURES:
        # The data will decide these, within the model's positions.
        shape |= {key: MIN_LENGTH for key in spec.open_lengths or () if key in shape}
    return _trainable_weights(ref, ModelSpec(**shape).model_dump_json())


@cache
def _trainable_weights(ref: ModelRef, shape: str) -> int:
    spec = ModelSpec.model_validate_json(shape)
    with torch.device("meta"):
        return attach_method(cache_first(random_backbone, ref), spec).parameter_counts().trainable


def build_model(
    spec: RunSpec,
    context: Context | None = None,
    as_stored: bool = False,
    load: Callable[..., Any] | None = None,
) -> LoadedModel:
    """On the CPU, with the seed's initial weights. It is in fp32, unless `as_stored`."""
    ref = find_model(spec.backbone, spec.backbone_revision)
    pretrained = cache_first(load_tokenizer, ref)
    backbone = cache_first(partial(load or load_backbone, as_stored=as_stored), ref)
    check_unchanged(ref.name, ref.revision)

    def tokenize(text: str) -> list[int]:
        tokens = pretrained.encode(text, add_special_tokens=False)
        check_embedded(pretrained, backbone.config, tokens)
        return list(tokens)

    has_words = spec.template and spec.task_type == "text"
    words = " ".join(Template(str(spec.template)).literals).strip() if has_words else ""
    torch.manual_seed(spec.seed)
    model = attach_method(backbone, spec, spec.tuning.with_text(tokenize, words))
    limit, ends = model.max_source_length, model.end_tokens
    tokenizer = TextTokenizer(pretrained, backbone.config, spec, limit, ends)
    model.start_tokens, model.end_tokens = tokenizer.start_tokens, tokenizer.end_tokens
    context = context or Context()
    if context.examples:
        room = model.source_room(max(spec.max_target_length, spec.max_new_tokens))
        count = tokenizer.show(context.examples, room and room - model.max_source_length)
        context = Context(examples=context.examples[:count], labels=context.labels)
    return LoadedModel(spec, ref, model, tokenizer, context)


def build_untuned(
    spec: RunSpec, labels: Sequence[str] = (), as_stored: bool = False
) -> LoadedModel:
    """The spec's backbone as it was pretrained, with the same template, lengths and decoding."""
    untuned = spec.model_copy(update={"family": "untuned", "loss": None, "shots": None})
    return build_model(untuned, Context(labels=list(labels)), as_stored)


def load_trained(run: RunFolder) -> LoadedModel:
    used = run.record.provenance
    spec = run.as_trained.model_copy(
        update={"backbone": used.model, "backbone_revision": used.model_revision}
    )
    loaded = build_model(spec, run.record.context, used.too_large_for_fp32)
    load_weights(loaded.model, run)
    return loaded


def load_weights(model: TunedModel, run: RunFolder) -> None:
    if error := run.record.error:
        raise UserError(f"{run.path} has no model, since its training diverged. {error}")
    path = run.path / WEIGHTS
    if path.exists():
        try:
            model.load_trained_weights(load_file(path))
        except SafetensorError as error:
            raise UserError(f"{path} is damaged: {error}") from None
    elif run.record.parameters.trainable:
        raise UserError(
            f"{run.path} has no {WEIGHTS}. To keep them, "
            "set keep_weights to true in params.yaml and train it again."
        )
