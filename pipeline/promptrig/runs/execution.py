"""Train and test one run, and write its folder."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.files import read_json, staged_folder, value_hash, write_json, write_jsonl
from promptrig.methods.seq2seq import Seq2Seq
from promptrig.network.hardware import choose_hardware
from promptrig.network.packing import Tokens
from promptrig.runs import folder
from promptrig.runs.assembly import Assembly, assemble, load_weights, spec_checkpoint
from promptrig.runs.folder import RunFolder
from promptrig.runs.provenance import machine, peak_memory_mb
from promptrig.tasks.base import Task
from promptrig.training.encoder_cache import EncoderCache
from promptrig.training.examples import FixedExamples
from promptrig.training.generation import generate
from promptrig.training.loop import Outcome, train


class Execution:
    """`record` and `history` grow while it runs, for whoever watches."""

    def __init__(self, task: Task, code: str, init_from: RunFolder | None = None) -> None:
        self._task, self._init_from, self.spec = task, init_from, task.spec
        checkpoint = spec_checkpoint(self.spec)
        manifest = read_json(task.folder / "manifest.json")
        origins = {
            "model_revision": checkpoint.revision,
            "data_hash": value_hash(manifest["splits"]),
            "code_hash": code,
            "init_from": init_from.key if init_from else None,
        }
        config = self.spec.model_dump(mode="json")
        self.history: list[dict[str, float]] = []
        self.record: dict[str, Any] = {
            "format": folder.FORMAT,
            "key": value_hash([config, origins]),
            "config": config,
            "data": {"description": manifest["description"], "notes": manifest["notes"]},
            "provenance": {"model": checkpoint.name, **origins, "started": time.time()},
        }

    def run(self, out: Path, keep_weights: bool = True, cache: Path | None = None) -> RunFolder:
        try:
            return self._run(out, keep_weights, cache)
        except torch.OutOfMemoryError as error:
            raise UserError(
                "The device ran out of memory. Lower micro_batch_size or max_source_length, or "
                "turn gradient_checkpointing on."
            ) from error

    def _run(self, out: Path, keep_weights: bool, cache_folder: Path | None) -> RunFolder:
        spec, record = self.spec, self.record
        hardware = choose_hardware(spec.precision)
        assembly = assemble(spec)
        model, codec = assembly.model, assembly.codec
        if self._init_from:
            load_weights(model, self._init_from)
        model.put_on(hardware)
        self._cache = None
        if isinstance(model, Seq2Seq):
            self._cache = EncoderCache(model, assembly.checkpoint.revision, cache_folder)
        outcome, rows = self._train(assembly)
        record["provenance"]["peak_memory_mb"] = peak_memory_mb(hardware.device)

        def answer(texts: Sequence[str], label: str) -> list[str]:
            sources = codec.sources(texts, label)
            self._remember(sources)
            return codec.decode(generate(model, sources, spec))

        evaluation = self._task.evaluate(codec, answer)
        tested = {name or "test": len(each) for name, each in evaluation.predictions.items()}
        weights = model.trained_weights()
        record["metrics"] = evaluation.metrics
        record["baseline"] = evaluation.baseline
        record["validation"] = evaluation.validation
        record["training"] = asdict(outcome)
        record["parameters"] = {
            "trainable": sum(weight.numel() for weight in weights.values()),
            "total": sum(weight.numel() for weight in model.parameters()),
        }
        record["data"] |= {"rows": rows | tested, "truncated": dict(codec.truncated)}
        record["notes"] = _notes(assembly)
        record["provenance"] |= machine(hardware.device)
        record["provenance"] |= {"precision": hardware.precision, "finished": time.time()}
        for note in record["notes"]:
            say(note)
        with staged_folder(out) as draft:
            if weights and keep_weights:
                tensors = {name: weight.detach().contiguous() for name, weight in weights.items()}
                save_file(tensors, draft / folder.WEIGHTS)
            for name, predictions in evaluation.predictions.items():
                write_jsonl(draft / folder.predictions_name(name), predictions)
            write_jsonl(draft / folder.HISTORY, self.history)
            write_json(draft / folder.RECORD, record)
        return RunFolder(out, record)

    def _train(self, assembly: Assembly) -> tuple[Outcome, dict[str, int]]:
        spec, model = self.spec, assembly.model
        if not spec.epochs or not model.trained_weights():
            return Outcome(), {"train": 0}
        examples = self._task.training_examples(assembly.codec)
        validation = self._task.validation_examples(assembly.codec)
        for each in (validation, None if spec.backbone_dropout else examples):
            if isinstance(each, FixedExamples):
                self._remember(each.sources)
        outcome = train(model, examples, validation, spec, self.history.append)
        return outcome, {"train": len(examples), "validation": len(validation or ())}

    def _remember(self, sources: Sequence[Tokens]) -> None:
        if self._cache:
            self._cache.remember(sources)


def _notes(assembly: Assembly) -> list[str]:
    spec, longest = assembly.spec, assembly.model.max_source_length
    notes = []
    if longest < spec.max_source_length:
        notes.append(
            f"Sources are cut at {longest} tokens, not {spec.max_source_length}, to fit the "
            "model's positions."
        )
    if counts := [f"{count} {what}" for what, count in sorted(assembly.codec.truncated.items())]:
        limits = f"{longest} source or {spec.max_target_length} target tokens"
        notes.append(f"Truncated at {limits}: {', '.join(counts)}.")
    return notes
