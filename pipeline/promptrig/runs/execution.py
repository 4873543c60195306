"""Train and test one run, and write its folder."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.files import (
    read_json,
    share_like,
    staged_folder,
    value_hash,
    write_json,
    write_jsonl,
)
from promptrig.methods.trainable import Trainable
from promptrig.network.hardware import Hardware, choose_hardware
from promptrig.runs import folder
from promptrig.runs.assembly import Assembly, assemble, load_weights, spec_checkpoint
from promptrig.runs.folder import RunFolder
from promptrig.runs.provenance import machine, peak_memory_mb, reset_peak_memory
from promptrig.tasks.base import Evaluation, Task
from promptrig.training.encoder_cache import EncoderCache
from promptrig.training.examples import FixedExamples
from promptrig.training.generation import generate
from promptrig.training.loop import Outcome, train


class Execution:
    """`record` and `history` grow while it runs, for whoever watches. It holds on to no model."""

    def __init__(self, task: Task, code: str, init_from: RunFolder | None = None) -> None:
        self._task, self._init_from, self.spec = task, init_from, task.spec
        checkpoint = spec_checkpoint(self.spec)
        if init_from and init_from.record["provenance"]["model_revision"] != checkpoint.revision:
            raise UserError(
                f"{init_from.path} was trained on another model, or another revision of it, "
                f"than {self.spec.backbone}."
            )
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

    def _run(self, out: Path, keep_weights: bool, cache: Path | None) -> RunFolder:
        hardware = choose_hardware(self.spec.precision)
        reset_peak_memory(hardware.device)
        assembly = assemble(self.spec)
        assembly.model.check_target_fits(self.spec.max_new_tokens)
        if self._init_from:
            load_weights(assembly.model, self._init_from)
        assembly.model.put_on(hardware)
        self._train(assembly, cache)
        self.record["provenance"] |= {
            **machine(hardware.device),
            "precision": hardware.precision,
            "peak_memory_mb": peak_memory_mb(hardware.device),
        }
        if hardware.bf16 and self.spec.paper == "own":
            # Users go on to `predict` and `export`, which work in fp32 and should give this text.
            hardware = Hardware(hardware.device, bf16=False)
            assembly = _copy_on(hardware, assembly)
        evaluation = self._test(assembly, cache)
        self.record["provenance"] |= {"test_precision": hardware.precision, "finished": time.time()}
        self._write(out, assembly.model if keep_weights else None, evaluation)
        return RunFolder(out, self.record)

    def _train(self, assembly: Assembly, cache_folder: Path | None) -> None:
        spec, model = self.spec, assembly.model
        outcome, rows = Outcome(), {"train": 0}
        if spec.epochs and spec.shots != 0 and model.trained_weights():
            examples = self._task.training_examples(assembly.codec)
            validation = self._task.validation_examples(assembly.codec)
            cache = EncoderCache(model, assembly.checkpoint.revision, cache_folder)
            for each in (validation, None if spec.backbone_dropout else examples):
                if isinstance(each, FixedExamples):
                    cache.remember(each.sources)
            outcome = train(model, examples, validation, spec, self.history.append)
            rows = {"train": len(examples), "validation": len(validation or ())}
            cache.forget()
        self.record["training"] = asdict(outcome)
        self.record["parameters"] = model.parameter_counts()._asdict()
        self.record["data"]["rows"] = rows

    def _test(self, assembly: Assembly, cache_folder: Path | None) -> Evaluation:
        model, codec, record = assembly.model, assembly.codec, self.record
        cache = EncoderCache(model, assembly.checkpoint.revision, cache_folder)

        def answer(texts: Sequence[str], label: str) -> list[str]:
            sources = codec.sources(texts, label)
            cache.remember(sources)
            return codec.decode(generate(model, sources, self.spec))

        evaluation = self._task.evaluate(codec, answer)
        record["metrics"] = evaluation.metrics
        record["baseline"] = evaluation.baseline
        record["validation"] = evaluation.validation
        record["data"]["rows"] |= evaluation.sizes
        record["data"]["truncated"] = dict(codec.truncated)
        record["notes"] = [*assembly.notes(), *evaluation.notes]
        for note in record["notes"]:
            say(note)
        return evaluation

    def _write(self, out: Path, model: Trainable | None, evaluation: Evaluation) -> None:
        with staged_folder(out) as draft:
            if model and (weights := model.trained_weights()):
                tensors = {name: weight.detach().contiguous() for name, weight in weights.items()}
                save_file(tensors, draft / folder.WEIGHTS)
            for name, predictions in evaluation.predictions.items():
                write_jsonl(draft / folder.predictions_name(name), predictions)
            write_jsonl(draft / folder.HISTORY, self.history)
            write_json(draft / folder.RECORD, self.record)
            share_like(draft / folder.RECORD, draft.glob("*.safetensors"))


def _copy_on(hardware: Hardware, trained: Assembly) -> Assembly:
    """The trained weights on a backbone whose frozen ones were never rounded."""
    fresh = assemble(trained.spec)
    fresh.model.load_trained_weights(trained.model.trained_weights())
    fresh.model.put_on(hardware)
    return replace(fresh, codec=trained.codec)
