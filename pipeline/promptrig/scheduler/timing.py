"""How long a run takes on this machine, from a few timed batches of each kind of run."""

import gc
import math
import time
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from promptrig.config.catalogue import DOMAINS
from promptrig.console import say
from promptrig.data.prepared import read_split
from promptrig.errors import UserError
from promptrig.files import read_json
from promptrig.search import training_rows
from promptrig.specs import Decoding, RunSpec

if TYPE_CHECKING:
    from promptrig.models.base import Tokens
    from promptrig.runs.model import LoadedModel
    from promptrig.training.batches import Batch

# Starting a stage, recording it in DVC, and mirroring it to MLflow.
STAGE_SECONDS = 2.0
LOAD_SECONDS, WEIGHTS_LOADED_A_SECOND = 0.5, 200e6
# Validation is the forward pass, which is this share of a step.
FORWARD_SHARE = 0.4
# A run usually asks the untuned model for this many outputs.
UNTUNED_EXAMPLES = 24
SAMPLED_ROWS = 256
# The examples of each timed part. A GPU is busy only with many more.
PROBE_ROWS = {"cpu": 16, "cuda": 256}
# Beam search continues a little past the end of its best output.
EXTRA_TOKENS = 2
# Runs that agree in these cost the same for each example. SPC adds about 2%.
OF_A_KIND = {
    *("backbone", "backbone_revision", "backend", "precision", "family", "prompt_position"),
    *("tuned_layers", "max_source_length", "max_target_length", "backbone_dropout"),
    *("gradient_checkpointing", "score_labels"),
}


class DataSize(NamedTuple):
    train_rows: float
    train_bytes: float
    test_bytes: float
    validation_rows: float
    test_rows: float
    # The prepared data, or else the mean tokens of a source and of a target.
    data: Path | tuple[int, int]

    @classmethod
    def of(cls, folder: Path) -> "DataSize":
        files = {path.stem: path.stat().st_size for path in folder.glob("*.*")}
        train_bytes = files.pop("train", 0) + files.pop("validation", 0)
        splits = read_json(folder / "manifest.json")["splits"]
        rows = {name: each["rows"] for name, each in splits.items()}
        train, validation = rows.pop("train"), rows.pop("validation", 0)
        return cls(train, train_bytes, sum(files.values()), validation, sum(rows.values()), folder)


class Rates(NamedTuple):
    """In seconds: for loading, and then for one example."""

    load: float
    encode: float
    train: float
    # By the number of beams.
    answer: dict[int, float]
    # How many times longer an untuned model's answer takes, since it has not learnt to stop.
    rambling: float


class Timer:
    """`at_once` stages would run side by side, each with `threads`."""

    def __init__(self, threads: int | None = None, at_once: int = 1) -> None:
        self.at_once, self._threads = at_once, threads
        self._rates: dict[Hashable, Rates | None] = {}
        # Why a run could not be timed.
        self.problems: set[str] = set()

    def seconds(self, spec: RunSpec, size: DataSize, encoded: set[Hashable]) -> float | None:
        """`encoded` collects the data whose encoder outputs later runs will find in the cache."""
        if not (rates := self._rates_of(spec, size)):
            return None
        rows, epochs = training_rows(spec, size.train_rows), spec.epochs * (spec.step_share or 1)
        validation = size.validation_rows * spec.validation_share if spec.shots is None else 0
        checks = 1 + math.ceil(epochs * spec.validations_per_epoch) if epochs else 0
        seconds = rates.train * (rows * epochs + FORWARD_SHARE * checks * validation)
        if rates.encode and (data := (spec.task, spec.variant, spec.backbone)) not in encoded:
            encoded.add(data)
            seconds += rates.encode * rows
        answers, loads = 0 if spec.loss_only else validation, 1
        if spec.trial is None:
            answers += size.test_rows * (4 if spec.tests_all_positions else 1)
            if spec.family == "untuned":
                answers *= rates.rambling
            else:
                # A run compares itself with the untuned model.
                answers += min(UNTUNED_EXAMPLES, size.test_rows) * rates.rambling
                loads = 2
        seconds += rates.answer[spec.num_beams] * answers
        return loads * rates.load + seconds / spec.devices_per_run

    def _rates_of(self, spec: RunSpec, size: DataSize) -> Rates | None:
        # Prompts within a factor of two share a probe, or Figure 3 alone would need dozens.
        length = round(math.log2(spec.prompt_length or 1))
        task = "domains" if spec.task in DOMAINS else spec.task
        kind = (task, length, spec.model_dump_json(include=OF_A_KIND))
        if kind not in self._rates:
            self._rates[kind] = self._probe(spec, size)
        elif (known := self._rates[kind]) and spec.num_beams not in known.answer:
            again = self._probe(spec, size)
            self._rates[kind] = again and again._replace(answer=known.answer | again.answer)
        return self._rates[kind]

    def _probe(self, spec: RunSpec, size: DataSize) -> Rates | None:
        # Only now, since a plan without training needs no probe.
        import torch

        from promptrig.runs.model import memory_shortfall

        if self._threads:
            torch.set_num_threads(self._threads)
        if spec.profile == "paper" and spec.paper != "own" and not torch.cuda.is_available():
            self.problems.add("The paper profile is timed only on a GPU.")
            return None
        try:
            if shortfall := memory_shortfall(spec):
                raise UserError(shortfall)
            say(f"Timing {spec.family} on {spec.task}.")
            return _measure(spec, size.data)
        except UserError as error:
            self.problems.add(str(error))
            return None
        finally:
            gc.collect()


def _measure(spec: RunSpec, data: Path | tuple[int, int]) -> Rates:
    """Random weights take the same time as the model's own, and need no download."""
    from promptrig.models.hardware import choose_hardware, memory_for, tune_process
    from promptrig.models.loading import random_backbone
    from promptrig.runs.model import build_model
    from promptrig.tasks import TASKS
    from promptrig.training.encoder_cache import EncoderCache
    from promptrig.training.step import TrainStep

    tune_process(hardware := choose_hardware(spec.precision))
    context = None
    if isinstance(data, Path):
        task = TASKS[spec.task_type](data, spec).fitted(weights=False)
        spec, context = task.spec, task.context()
    with memory_for("loading the model"):
        loaded = build_model(spec, context, hardware.bf16, random_backbone)
        model = loaded.model.put_on(hardware)
    load = LOAD_SECONDS + model.parameter_counts().total / WEIGHTS_LOADED_A_SECOND
    size = min(spec.batch_size, spec.micro_batch_size or spec.batch_size)
    count = max(PROBE_ROWS[model.device.type] // size, 1) * size
    sources, targets = _examples(loaded, data, count)
    tokens, source_tokens = (
        min(round(sum(map(len, side)) / count) + EXTRA_TOKENS, spec.max_new_tokens)
        for side in (targets, sources)
    )
    rambling = 1 if loaded.context.labels else max(source_tokens / tokens, 1)

    def answering(rows: Sequence["Tokens"], beams: int, length: int) -> float:
        decoding = Decoding(num_beams=beams, min_new_tokens=length, max_new_tokens=length)
        return _timed(lambda: loaded.answer(rows, decoding)) / len(rows)

    with memory_for("generating"):
        # The first call also sets up the kernels. Trials decode greedily.
        answering(sources[:1], 1, 1)
        answer = {beams: answering(sources, beams, tokens) for beams in {1, spec.num_beams}}
    if not model.trained_weights():
        return Rates(load, 0, 0, answer, rambling)
    model.backbone_dropout = spec.backbone_dropout
    model.gradient_checkpointing = spec.gradient_checkpointing
    cache, step = EncoderCache(model, "", None), TrainStep(model, spec, count)
    batches = [
        (sources[i :: count // size], targets[i :: count // size]) for i in range(count // size)
    ]
    with memory_for("training"):
        encode = _timed(lambda: cache.prepare_training(sources, spec))
        # The first step allocates the optimiser's state. Reading a loss waits for a GPU.
        float(step((sources[:1], targets[:1]))["cross_entropy"])
        train = _timed(lambda: [float(step(batch)["cross_entropy"]) for batch in batches])
    is_cached = bool(getattr(model, "known_sources", None))
    return Rates(load, encode / count if is_cached else 0, train / count, answer, rambling)


def _examples(loaded: "LoadedModel", data: Path | tuple[int, int], count: int) -> "Batch":
    """Spread evenly over the lengths of the training data, the shortest first."""
    import numpy as np

    from promptrig.tasks.analogy import AnalogyTask
    from promptrig.tasks.text import example_of

    spec, tokenizer = loaded.spec, loaded.tokenizer
    if isinstance(data, tuple):
        limits = (loaded.model.max_source_length, spec.max_target_length)
        source, target = (np.zeros(min(pair), np.int32) for pair in zip(data, limits, strict=True))
        return [source] * count, [target] * count
    if spec.task_type == "analogy":
        examples = AnalogyTask(data, spec).training_examples(tokenizer)
        sources, targets = examples.batch(range(min(len(examples), SAMPLED_ROWS)), 0)
    else:
        rows = read_split(data, "train", SAMPLED_ROWS)
        sources, targets = tokenizer.examples(list(map(example_of, rows)))
    order = sorted(range(len(sources)), key=lambda row: len(sources[row]) + len(targets[row]))
    picked = [order[(2 * i + 1) * len(order) // (2 * count)] for i in range(count)]
    return [sources[row] for row in picked], [targets[row] for row in picked]


def _timed(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
