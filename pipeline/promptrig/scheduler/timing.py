"""How long a run takes on this machine, from a few timed batches of each kind of run."""

import gc
import math
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from promptrig.config.catalogue import DOMAINS
from promptrig.console import say
from promptrig.data.prepared import read_split
from promptrig.errors import UserError
from promptrig.specs import RunSpec

if TYPE_CHECKING:
    from promptrig.runs.model import LoadedModel
    from promptrig.training.batches import Batch

# Starting a stage, recording it in DVC, and mirroring it to MLflow.
STAGE_SECONDS = 2.0
SAMPLED_ROWS = 256
# The examples of each timed part. A GPU is busy only with many more.
PROBE_ROWS = {"cpu": 16, "cuda": 256}
# Beam search continues a little past the end of its best output.
EXTRA_TOKENS = 2
# Runs that agree in these cost the same for each example. SPC adds about 2%.
OF_A_KIND = {
    *("backbone", "backbone_revision", "backend", "precision", "family", "prompt_position"),
    *("tuned_layers", "max_source_length", "max_target_length", "backbone_dropout"),
    "gradient_checkpointing",
}


class Workload(NamedTuple):
    """What a run computes, in examples."""

    trained: float
    # Those of the training set, which a frozen encoder reads once.
    distinct: float
    validated: float
    generated: float
    # The prepared data, or else the mean tokens of a source and of a target.
    data: Path | tuple[int, int]


class Rates(NamedTuple):
    """In seconds: for loading, and then for one example."""

    load: float
    encode: float
    train: float
    validate: float
    # By the number of beams.
    generate: dict[int, float]


class Timer:
    """`at_once` stages would run side by side, each with `threads`."""

    def __init__(self, threads: int | None = None, at_once: int = 1) -> None:
        self.at_once, self._threads = at_once, threads
        self._rates: dict[Hashable, Rates | None] = {}
        self._encoded: set[Hashable] = set()
        # Why a run could not be timed.
        self.problems: set[str] = set()

    def seconds(self, spec: RunSpec, work: Workload) -> float | None:
        # Prompts within a factor of two share a probe, or Figure 3 alone would need dozens.
        length = round(math.log2(spec.prompt_length or 1))
        task = "domains" if spec.task in DOMAINS else spec.task
        kind = (task, length, spec.model_dump_json(include=OF_A_KIND))
        known = self._rates.get(kind)
        if kind not in self._rates or (known and spec.num_beams not in known.generate):
            self._rates[kind] = self._probe(spec, work, known)
        if not (rates := self._rates[kind]):
            return None
        # Later runs find the encoder's outputs in the cache.
        cached = (spec.task, spec.variant, spec.backbone)
        encoding = rates.encode * work.distinct * (cached not in self._encoded)
        self._encoded |= {cached} if rates.encode else set()
        computing = encoding + rates.train * work.trained + rates.validate * work.validated
        computing += rates.generate[spec.num_beams] * work.generated
        # A run also loads the untuned model, to compare itself with it.
        loads = 1 + bool(spec.epochs and spec.trial is None)
        return loads * rates.load + computing / spec.devices_per_run

    def _probe(self, spec: RunSpec, work: Workload, known: Rates | None) -> Rates | None:
        import torch  # Only now, since a plan without training needs no probe.

        if self._threads:
            torch.set_num_threads(self._threads)
        if spec.profile == "paper" and spec.paper != "own" and not torch.cuda.is_available():
            self.problems.add("The paper profile is timed only on a GPU.")
            return None
        say(f"Timing {spec.family} on {spec.task}.")
        try:
            return _measure(spec, work, known)
        except UserError as error:
            self.problems.add(str(error))
            return None
        finally:
            gc.collect()


def _measure(spec: RunSpec, work: Workload, known: Rates | None) -> Rates:
    """With `known`, it adds only the generation with this spec's beams."""
    from promptrig.models.hardware import choose_hardware, memory_for, tune_process
    from promptrig.runs.model import build_model
    from promptrig.training.batches import generate
    from promptrig.training.encoder_cache import EncoderCache
    from promptrig.training.step import TrainStep

    tune_process(hardware := choose_hardware(spec.precision))
    # The first load also imports the model's code, and may download it.
    with memory_for("loading the model"):
        build_model(spec)
        load, loaded = _timed(lambda: build_model(spec))
        model = loaded.model.put_on(hardware)
    size = min(spec.batch_size, spec.micro_batch_size or spec.batch_size)
    count = max(PROBE_ROWS[model.device.type] // size, 1) * size
    sources, targets = _examples(loaded, work, count)
    tokens = min(round(sum(map(len, targets)) / count) + EXTRA_TOKENS, spec.max_new_tokens)
    decoding = spec.model_copy(update={"min_new_tokens": tokens, "max_new_tokens": tokens})
    with memory_for("generating"):
        generate(model, sources[:1], decoding.model_copy(update={"max_new_tokens": 1}))
        beams = {spec.num_beams: _timed(lambda: generate(model, sources, decoding))[0] / count}
    if known:
        return known._replace(generate=known.generate | beams)
    if not model.trained_weights():
        return Rates(load, 0, 0, 0, beams)
    model.backbone_dropout = spec.backbone_dropout
    model.gradient_checkpointing = spec.gradient_checkpointing
    cache, step = EncoderCache(model, "", None), TrainStep(model, spec, count)
    batches = [
        (sources[i :: count // size], targets[i :: count // size]) for i in range(count // size)
    ]
    with memory_for("training"):
        encode = _timed(lambda: cache.prepare_training(sources, spec))[0]
        # The first step allocates the optimiser's state. Reading a loss waits for a GPU.
        float(step((sources[:1], targets[:1]))["cross_entropy"])
        train = _timed(lambda: [float(step(batch)["cross_entropy"]) for batch in batches])[0]
    # Validation is the forward pass, which is about two fifths of a step.
    return Rates(load, encode / count, train / count, 0.4 * train / count, beams)


def _examples(loaded: "LoadedModel", work: Workload, count: int) -> "Batch":
    """Spread evenly over the lengths of the training data, the shortest first."""
    import numpy as np

    from promptrig.tasks import AnalogyTask

    spec, tokenizer = loaded.spec, loaded.tokenizer
    if isinstance(work.data, tuple):
        limits = (loaded.model.max_source_length, spec.max_target_length)
        source, target = (
            np.zeros(min(pair), np.int32) for pair in zip(work.data, limits, strict=True)
        )
        return [source] * count, [target] * count
    if spec.task_type == "analogy":
        examples = AnalogyTask(work.data, spec).training_examples(tokenizer)
        sources, targets = examples.batch(range(min(len(examples), SAMPLED_ROWS)), 0)
    else:
        rows = list(read_split(work.data, "train", SAMPLED_ROWS))
        sources = tokenizer.sources([row["source"] for row in rows])
        targets = tokenizer.targets([row["target"] for row in rows])
    order = sorted(range(len(sources)), key=lambda row: len(sources[row]) + len(targets[row]))
    picked = [order[(2 * i + 1) * len(order) // (2 * count)] for i in range(count)]
    return [sources[row] for row in picked], [targets[row] for row in picked]


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result
