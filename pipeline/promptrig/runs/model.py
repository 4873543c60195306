"""A spec's model and tokenizer, freshly initialised or with a run's trained weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from promptrig.errors import UserError
from promptrig.methods import load_build
from promptrig.models.architectures import get_architecture
from promptrig.models.base import TunedModel
from promptrig.models.hf import TransformersModel
from promptrig.models.loading import cache_first, load_backbone, load_tokenizer
from promptrig.models.packed.bart import PackedBart
from promptrig.models.packed.t5 import PackedT5
from promptrig.models.refs import ModelRef, check_unchanged, find_model
from promptrig.models.tokenizer import TextTokenizer
from promptrig.runs.folder import WEIGHTS, RunFolder
from promptrig.specs import Decoding, ModelSpec, RunSpec
from promptrig.training.batches import generate

BACKENDS: dict[str, type[TunedModel]] = {
    "transformers": TransformersModel,
    "packed_bart": PackedBart,
    "packed_t5": PackedT5,
}


@dataclass(frozen=True)
class LoadedModel:
    spec: RunSpec
    ref: ModelRef
    model: TunedModel
    tokenizer: TextTokenizer

    def generate(self, texts: Sequence[str], decoding: Decoding, label: str = "") -> list[str]:
        return self.tokenizer.decode(
            generate(self.model, self.tokenizer.sources(texts, label), decoding)
        )

    def notes(self) -> list[str]:
        """What the model did not get to see of the texts that were encoded under a label."""
        spec, longest = self.spec, self.model.max_source_length
        notes = []
        if longest < spec.max_source_length:
            notes.append(
                f"Sources are truncated at {longest} tokens, not {spec.max_source_length}, to fit "
                "the model's positions."
            )
        if self.tokenizer.truncated:
            limits = f"{longest} source or {spec.max_target_length} target tokens"
            notes.append(f"Truncated at {limits}: {_listed(self.tokenizer.truncated)}.")
        if self.tokenizer.unreadable:
            counts = _listed(self.tokenizer.unreadable)
            notes.append(f"With characters that {spec.backbone} cannot read or write: {counts}.")
        return notes


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {what}" for what, count in sorted(counts.items()))


def attach_method(backbone: Any, spec: ModelSpec) -> TunedModel:
    """Freeze a transformers model, and give it the spec's method and backend."""
    backend = get_architecture(backbone.config.model_type).backend(spec)
    return BACKENDS[backend](backbone, spec, load_build(spec.family))


def build_model(spec: RunSpec) -> LoadedModel:
    """On the CPU, in fp32, with the seed's initial weights."""
    ref = find_model(spec.backbone, spec.backbone_revision)
    pretrained = cache_first(load_tokenizer, ref)
    backbone = cache_first(load_backbone, ref)
    check_unchanged(ref.name, ref.revision)
    torch.manual_seed(spec.seed)
    model = attach_method(backbone, spec)
    lengths = (model.max_source_length, spec.max_target_length)
    tokenizer = TextTokenizer(pretrained, ref.architecture, *lengths, spec.masking is not None)
    return LoadedModel(spec, ref, model, tokenizer)


def build_untuned(spec: RunSpec) -> LoadedModel:
    """The spec's backbone as it was pretrained, with the same lengths and decoding."""
    return build_model(spec.model_copy(update={"family": "untuned", "spc": False}))


def load_trained(run: RunFolder) -> LoadedModel:
    used = run.record["provenance"]
    pinned = {"backbone": used["model"], "backbone_revision": used["model_revision"]}
    loaded = build_model(run.spec.model_copy(update=pinned))
    load_weights(loaded.model, run)
    return loaded


def load_weights(model: TunedModel, run: RunFolder) -> None:
    path = run.path / WEIGHTS
    if path.exists():
        try:
            model.load_trained_weights(load_file(path))
        except SafetensorError as error:
            raise UserError(f"{path} is damaged: {error}") from None
    elif run.record["parameters"]["trainable"]:
        raise UserError(
            f"{run.path} has no {WEIGHTS}. Fine-tuned weights are kept only where a later stage "
            "reads them: set keep_weights to true in params.yaml and train it again."
        )
