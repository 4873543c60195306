"""A spec's model and codec, fresh or with a run's trained weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from promptrig.config.checkpoints import SEQ2SEQ, Checkpoint, find_checkpoint
from promptrig.config.run_specs import Decoding, RunSpec
from promptrig.errors import UserError
from promptrig.methods.causal import Causal
from promptrig.methods.seq2seq import Seq2Seq
from promptrig.methods.trainable import Trainable
from promptrig.network.loading import load_backbone, load_tokenizer
from promptrig.runs.folder import WEIGHTS, RunFolder
from promptrig.runs.offline import cache_first
from promptrig.training.codec import Codec
from promptrig.training.generation import generate


@dataclass(frozen=True)
class Assembly:
    spec: RunSpec
    checkpoint: Checkpoint
    model: Trainable
    codec: Codec

    def generate(self, texts: Sequence[str], decoding: Decoding, label: str = "") -> list[str]:
        return self.codec.decode(generate(self.model, self.codec.sources(texts, label), decoding))

    def notes(self) -> list[str]:
        """What the model did not get to see of the texts that were encoded under a label."""
        spec, longest = self.spec, self.model.max_source_length
        notes = []
        if longest < spec.max_source_length:
            notes.append(
                f"Sources are cut at {longest} tokens, not {spec.max_source_length}, to fit the "
                "model's positions."
            )
        if self.codec.truncated:
            limits = f"{longest} source or {spec.max_target_length} target tokens"
            notes.append(f"Truncated at {limits}: {_listed(self.codec.truncated)}.")
        if self.codec.unreadable:
            counts = _listed(self.codec.unreadable)
            notes.append(f"With characters that {spec.backbone} cannot read or write: {counts}.")
        return notes


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {what}" for what, count in sorted(counts.items()))


def spec_checkpoint(spec: RunSpec) -> Checkpoint:
    architectures = ("gpt2",) if spec.family == "causal" else SEQ2SEQ
    return find_checkpoint(spec.backbone, spec.backbone_revision, architectures)


def assemble_untuned(spec: RunSpec) -> Assembly:
    """The spec's backbone as it was pretrained, with the same lengths and decoding."""
    family = "causal" if spec.family == "causal" else "untuned"
    return assemble(spec.model_copy(update={"family": family, "spc": False}))


def assemble(spec: RunSpec) -> Assembly:
    """On the CPU, in fp32, with the seed's initial weights."""
    checkpoint = spec_checkpoint(spec)
    tokenizer = cache_first(load_tokenizer, checkpoint)
    backbone = cache_first(load_backbone, checkpoint)
    torch.manual_seed(spec.seed)
    model = Causal(backbone, spec) if spec.family == "causal" else Seq2Seq(backbone, spec)
    lengths = (model.max_source_length, spec.max_target_length)
    codec = Codec(tokenizer, checkpoint.architecture, *lengths, masks=spec.masking is not None)
    return Assembly(spec, checkpoint, model, codec)


def reassemble(run: RunFolder) -> Assembly:
    used = run.record["provenance"]
    pinned = {"backbone": used["model"], "backbone_revision": used["model_revision"]}
    assembly = assemble(run.spec.model_copy(update=pinned))
    load_weights(assembly.model, run)
    return assembly


def load_weights(model: Trainable, run: RunFolder) -> None:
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
