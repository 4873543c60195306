"""Train one run, have it predict, and write its folder. `promptrig.scoring` scores it."""

import gc
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from rapidfuzz.distance import Indel
from safetensors.torch import save_file
from torch import Tensor

from promptrig import stopping
from promptrig.console import say
from promptrig.data.prepared import Output, Row
from promptrig.data.template import Input
from promptrig.errors import DiskFull, Diverged, UserError
from promptrig.evaluation.intervals import leads_clearly
from promptrig.files import staged_folder
from promptrig.models.architectures import ARCHITECTURES
from promptrig.models.hardware import (
    Hardware,
    choose_hardware,
    fits_in_fp32,
    memory_for,
    tune_process,
)
from promptrig.models.refs import find_model
from promptrig.record import Parameters, Prediction, Provenance, RunRecord, Training
from promptrig.runs import folder
from promptrig.runs.base import BaseRunner, Predictions
from promptrig.runs.folder import UNTUNED, VALIDATION, RunFolder
from promptrig.runs.model import (
    LoadedModel,
    build_model,
    build_untuned,
    check_beams,
    load_weights,
    memory_shortfall,
    trainable_weights,
)
from promptrig.runs.processes import Send, run_on_devices
from promptrig.runs.provenance import machine, reset_peak_memory
from promptrig.runs.resume import DiskCheckpointer
from promptrig.tasks.base import Answer, Task
from promptrig.training import distributed
from promptrig.training.batches import TokenizedExamples
from promptrig.training.checkpointing import CheckpointFolder
from promptrig.training.encoder_cache import EncoderCache
from promptrig.training.loop import Log, train

# The untuned model answers the first few test examples, and more only if it is not far behind.
FIRST_UNTUNED, MOST_UNTUNED = 24, 200
BF16_NOTE = (
    "The model is too large for fp32, so it is tested and predicts in bf16. A near tie between two "
    "tokens may then depend on the other texts in a batch."
)


class Runner(BaseRunner):
    """It holds on to no model."""

    def __init__(self, task: Task, code: str, init_from: RunFolder | None = None) -> None:
        ref = find_model(task.spec.backbone, task.spec.backbone_revision)
        ref.architecture.backend(task.spec)
        if task.spec.protocol.for_deployment and (shortfall := memory_shortfall(task.spec)):
            raise UserError(f"{shortfall} Choose a smaller backbone, or a larger machine.")
        task = task.fitted()
        if ref.model_type not in ARCHITECTURES or task.spec.tuning.is_tried:
            trainable_weights(task.spec)
        self.spec = task.spec
        # The analogy paper's GPT-2 continues a question, and its other models fill a mask.
        continues = self.spec.masking is None
        if self.spec.task_type == "analogy" and ref.architecture.decoder_only != continues:
            raise UserError(
                f"{self.spec.backbone} is a {ref.model_type} model. This needs "
                f"{'a decoder-only model' if continues else 'an encoder-decoder'}."
            )
        self._context = task.context()
        if init_from and init_from.record.provenance.model_revision != ref.revision:
            raise UserError(
                f"{init_from.path} was trained on another model, or another revision of it, "
                f"than {self.spec.backbone}."
            )
        super().__init__(task, code, init_from, ref)

    def run(
        self,
        out: Path,
        keep_weights: bool = True,
        cache: Path | None = None,
        checkpoints: Path | None = None,
    ) -> RunFolder:
        """It resumes from what `checkpoints` holds. The caller removes that folder afterwards."""
        work, started = partial(self._work, out, keep_weights, cache, checkpoints), time.monotonic()
        try:
            if self._init_from and self._init_from.record.error:
                raise Diverged(f"It starts from {self._init_from.spec.name}, which has no model.")
            if self.spec.devices_per_run == 1:
                work(lambda _: None)
            else:
                self.record = run_on_devices(self.spec.devices_per_run, work, self._hear)
        except Diverged as error:
            self.record.error = str(error)
        # Only here, since the error holds on to the model.
        if self.record.error:
            self._write_failure(out, time.monotonic() - started)
        return RunFolder(out, self.record)

    def _write_failure(self, out: Path, seconds: float) -> None:
        """Every answer is empty, so a table counts this seed and needs no rule for a gap."""
        gc.collect()
        record, loaded = self.record, build_model(self.spec, self._context)
        record.training = Training(steps=int(self.history[-1]["step"]) if self.history else 0)
        record.parameters = Parameters(**loaded.model.parameter_counts()._asdict())
        rows = len(self._task.training_examples(loaded.tokenizer)) if self.spec.epochs else 0
        record.data.rows = {"train": rows}
        predictions = self._predict(loaded, lambda texts, _: [Output("")] * len(texts))
        if not record.provenance.device:
            self._note_machine(Hardware(torch.device("cpu"), bf16=False))
        record.provenance.finished, record.provenance.seconds = time.time(), seconds
        self._write(out, {}, predictions, durable=False)

    def _note_machine(self, hardware: Hardware) -> None:
        found = machine(hardware.device) | {"precision": hardware.precision}
        self.record.provenance = self.record.provenance.model_copy(update=found)

    def _hear(self, news: tuple[Provenance, dict[str, float]]) -> None:
        self.record.provenance, row = news
        self.history.append(row)

    def _work(
        self,
        out: Path,
        keep_weights: bool,
        cache: Path | None,
        checkpoints: Path | None,
        tell: Send,
    ) -> RunRecord:
        """What each of the run's processes does."""
        record, spec, started = self.record, self.spec, time.monotonic()
        hardware = choose_hardware(spec.precision)
        tune_process(hardware)
        reset_peak_memory(hardware.device)
        self._note_machine(hardware)
        provenance = record.provenance

        def log(row: dict[str, float]) -> None:
            self.history.append(row)
            tell((provenance, row))

        with memory_for("loading the model"):
            loaded = self._build_model(hardware)
        self._check_data(loaded)
        if keep_weights:
            _check_room(out, loaded.model.parameter_counts().trainable)
        store = CheckpointFolder(checkpoints, self.checkpoint_key) if checkpoints else None
        checkpointer = DiskCheckpointer(store, loaded, provenance, self.history, log, started)
        with memory_for("training"):
            self._train(loaded, cache, log, checkpointer)
        provenance.peak_memory_mb = checkpointer.peak_memory_mb()
        notes, durable = checkpointer.notes, checkpointer.has_checkpoint
        started -= checkpointer.earlier_seconds
        del checkpointer  # It holds the model, which the next lines may replace.
        with memory_for("generating"):
            if hardware.bf16 and spec.protocol.for_deployment and spec.trial is None:
                if fits_in_fp32(record.parameters.total, hardware.device):
                    # `predict` and `export` work in fp32, and should reproduce these predictions.
                    hardware = Hardware(hardware.device, bf16=False)
                    loaded = _copy_on(hardware, loaded)
                else:
                    provenance.too_large_for_fp32 = True
                    say(BF16_NOTE)
                    notes = [*notes, BF16_NOTE]
            # A user's table shows the speed of prediction, which another run's cache would flatter.
            answer = _Answerer(loaded, None if spec.protocol.for_deployment else cache)
            predictions = self._predict(loaded, answer)
        record.prediction = Prediction(examples=answer.examples, seconds=answer.seconds)
        record.notes += notes
        weights = {
            name: weight.detach().cpu().contiguous()
            for name, weight in loaded.model.trained_weights().items()
            if keep_weights
        }
        # The untuned model needs the memory, and a model's modules refer to each other.
        del loaded, answer
        gc.collect()
        if spec.trial is None and spec.is_seeded:
            with memory_for("generating"):
                predictions |= self._untuned(predictions, hardware, cache)
        provenance.test_precision, provenance.finished = hardware.precision, time.time()
        provenance.seconds = time.monotonic() - started
        if distributed.is_writer():
            self._write(out, weights, predictions, durable)
        return record

    def _build_model(self, hardware: Hardware) -> LoadedModel:
        loaded = build_model(self.spec, self._context, as_stored=hardware.bf16)
        self.record.context = loaded.context
        self.record.adapted = adapted = list(getattr(loaded.model.method, "adapted", ()))
        if adapted and self.spec.trial is None and distributed.is_writer():
            say(f"{self.spec.method} adapts {' and '.join(adapted)}.")
        loaded.model.check_target_fits(self.spec.max_new_tokens)
        self.record.output_limit = loaded.output_limit()
        if self.spec.epochs and not loaded.model.trained_weights():
            raise UserError(f"{self.spec.method} finds nothing to train in {self.spec.backbone}.")
        if self._init_from:
            load_weights(loaded.model, self._init_from)
        loaded.model.put_on(hardware)
        if not loaded.context.labels:
            check_beams(loaded.model, self.spec)
        return loaded

    def _check_data(self, loaded: LoadedModel) -> None:
        """Tables print the data's notes. `warnings` would mark the training itself as failed."""
        found, data = self._task.check(loaded.tokenizer), self.record.data
        changes = self._task.summary() | {"notes": [*data.notes, *found]}
        self.record.data = data.model_copy(update=changes)
        for warning in found if distributed.is_writer() else ():
            say(warning)

    def _train(
        self,
        loaded: LoadedModel,
        cache_folder: Path | None,
        log: Log,
        checkpointer: DiskCheckpointer,
    ) -> None:
        spec, model = self.spec, loaded.model
        result, rows = Training(), {"train": 0}
        if spec.epochs and spec.shots != 0:
            examples = self._task.training_examples(loaded.tokenizer)
            validation = self._task.validation_examples(loaded.tokenizer)
            cache = EncoderCache(model, loaded.ref.revision, cache_folder)
            if isinstance(validation, TokenizedExamples):
                with distributed.writer_first():
                    cache.remember(validation.sources)
            if isinstance(examples, TokenizedExamples):
                with distributed.writer_first():
                    cache.prepare_training(examples.sources, spec)
            with stopping.deferred():
                result = train(model, examples, validation, spec, log, checkpointer)
            rows = {"train": len(examples), "validation": len(validation or ())}
            cache.forget()
        self.record.training, self.record.data.rows = result, rows
        self.record.parameters = Parameters(**model.parameter_counts()._asdict())

    def _predict(self, loaded: LoadedModel, answer: Answer) -> Predictions:
        """A trial reads no test data."""
        spec, record, is_tested = self.spec, self.record, self.spec.trial is None
        names = [
            *(self._task.test_sets if is_tested else ()),
            *([] if spec.loss_only else [VALIDATION]),
        ]
        predictions = {name: self._task.predict(name, loaded.tokenizer, answer) for name in names}
        record.data.rows |= self._task.test_sizes() if is_tested else {}
        record.data.truncated = dict(loaded.tokenizer.truncated)
        record.notes = loaded.notes()
        # A search's trials would all repeat the same.
        for note in record.notes if is_tested else ():
            say(note)
        return predictions

    def _untuned(self, ours: Predictions, hardware: Hardware, cache: Path | None) -> Predictions:
        """The backbone's own outputs, unless any metric would put them behind the run's."""
        untuned = build_untuned(self.spec, self._context.labels, as_stored=hardware.bf16)
        untuned.model.put_on(hardware)
        name, answer = self._task.test_sets[0], _Answerer(untuned, cache)
        ask = partial(self._task.predict, name, untuned.tokenizer, answer)
        theirs, own = ask(slice(FIRST_UNTUNED)), folder.main_rows(ours[name])

        def closeness(row: Row) -> float:
            texts = row["reference"].strip(), row["prediction"].strip()
            return texts[0] == texts[1] if self.spec.labels else Indel.normalized_similarity(*texts)

        if len(own) > FIRST_UNTUNED:
            if leads_clearly(
                *(list(map(closeness, rows[:FIRST_UNTUNED])) for rows in (own, theirs))
            ):
                return {}
            theirs += ask(slice(FIRST_UNTUNED, MOST_UNTUNED))
        return {UNTUNED: theirs}

    def _write(
        self, out: Path, weights: dict[str, Tensor], predictions: Predictions, durable: bool
    ) -> None:
        with staged_folder(out, durable) as draft:
            if weights:
                save_file(weights, draft / folder.WEIGHTS)
            self._finish(draft, predictions)


class _Answerer:
    """A model's outputs for texts. It counts them, and the time that they took."""

    def __init__(self, loaded: LoadedModel, cache_folder: Path | None) -> None:
        self._loaded = loaded
        self._cache = EncoderCache(loaded.model, loaded.ref.revision, cache_folder)
        self.examples, self.seconds = 0, 0.0

    def __call__(self, texts: Sequence[Input], label: str) -> list[Output]:
        tokenizer, started = self._loaded.tokenizer, time.perf_counter()
        sources = distributed.own_share(tokenizer.sources(texts, label))
        self._cache.remember(sources)
        outputs = distributed.joined(self._loaded.answer(sources, self._loaded.spec))
        self.examples += len(texts)
        self.seconds += time.perf_counter() - started
        return outputs


def _check_room(out: Path, weights: int) -> None:
    """Or else a whole training could end with nowhere to put its weights."""
    place = next(parent for parent in out.absolute().parents if parent.exists())
    if (needed := folder.BYTES_PER_WEIGHT * weights) > (free := shutil.disk_usage(place).free):
        raise DiskFull(
            f"The weights of {out.name} will take {needed / 1e6:,.0f} MB, and {place} has "
            f"{free / 1e6:,.0f} MB free."
        )


def _copy_on(hardware: Hardware, trained: LoadedModel) -> LoadedModel:
    """The trained weights on a backbone whose frozen ones were never rounded."""
    fresh = build_model(trained.spec, trained.context)
    fresh.model.load_trained_weights(trained.model.trained_weights())
    fresh.model.put_on(hardware)
    return replace(fresh, tokenizer=trained.tokenizer)
