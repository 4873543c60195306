"""The one probe: a few batches of a run, for their time and memory, and a check that it writes.

The preflight runs this module as a script on the training hardware. Its arguments are the specs
of the runs, as JSON, and it prints JSON: a line to show for each check, and each run's peak memory.
"""

import gc
import json
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from promptrig.console import say
from promptrig.errors import UserError
from promptrig.models.base import Tokens
from promptrig.models.hardware import (
    BYTES_IN_BOTH_TYPES,
    choose_hardware,
    fits_in_fp32,
    memory_for,
    tune_process,
)
from promptrig.models.loading import load_backbone, random_backbone
from promptrig.runs.model import LoadedModel, build_model
from promptrig.runs.processes import run_on_devices
from promptrig.runs.provenance import machine, peak_memory_mb, reset_peak_memory
from promptrig.specs import Decoding, RunSpec
from promptrig.tasks import TASKS
from promptrig.tasks.base import Task
from promptrig.training.batches import Batch, TokenizedExamples, generate
from promptrig.training.encoder_cache import EncoderCache
from promptrig.training.loop import cross_entropy, train
from promptrig.training.step import TrainStep

LOAD_SECONDS, WEIGHTS_LOADED_A_SECOND = 0.5, 200e6
SAMPLED_ROWS = 256
# The examples of each timed part. A GPU is busy only with many more.
PROBE_ROWS = {"cpu": 16, "cuda": 256}
# Beam search continues a little past the end of its best output.
EXTRA_TOKENS = 2
# Each is a question, its topic, and the words that the topic replaces in the rewritten question.
TRAIN_TURNS = (
    ("When was it built?", "the Eiffel Tower", "it"),
    ("Where did she grow up?", "Marie Curie", "she"),
    ("How do they find their way home?", "pigeons", "they"),
    ("Is it safe to drink?", "rain water", "it"),
    ("Who discovered it?", "penicillin", "it"),
    ("Why did he leave Vienna?", "Sigmund Freud", "he"),
    ("Can they live in cold water?", "sea turtles", "they"),
    ("What is it made of?", "glass", "it"),
    ("Did she win any prizes?", "Toni Morrison", "she"),
    ("Which countries does it cross?", "the Danube", "it"),
    ("Tell me more about them.", "the Vikings", "them"),
    ("Are they good for the heart?", "walnuts", "they"),
    ("Does it have any moons?", "Mars", "it"),
    ("Was he ever married?", "Isaac Newton", "he"),
    ("How long does it take to grow?", "an oak", "it"),
    ("In which year did it sink?", "the Titanic", "it"),
)
TEST_TURNS = (
    ("Who designed it?", "the Sydney Opera House", "it"),
    ("Do they sleep in winter?", "brown bears", "they"),
    ("Where was he born?", "Charles Darwin", "he"),
    ("Has it ever erupted?", "Mount Fuji", "it"),
    ("What did she write?", "Jane Austen", "she"),
    ("Name some uses of it.", "copper", "it"),
    ("Will they grow in the shade?", "tomatoes", "they"),
    ("How deep is it?", "Lake Baikal", "it"),
)
# Forty steps of four rows, which is enough for BART-large to fall into repeating its start token.
SHORT_TRAINING = {
    "epochs": 10,
    "batch_size": 4,
    "scheduler": "none",
    "warmup": 0.0,
    "loss": None,
    "compile": False,
    "devices_per_run": 1,
    # A task's own limits may leave room for no more than a label.
    "max_source_length": 32,
    "max_target_length": 24,
    "max_new_tokens": 16,
    "min_new_tokens": 0,
}
MAX_PROMPT_LENGTH = 20
# Below this cross-entropy a model has fitted the sentences. A random model stays far above it.
FITTED_LOSS = 1.5
MAX_EMPTY_SHARE = 0.25


class Measurement(NamedTuple):
    # In seconds: for loading, and then for one example.
    load: float
    encode: float
    train: float
    # By the number of beams.
    answer: dict[int, float]
    # How many times longer an untuned model's answer takes, since it has not learnt to stop.
    rambling: float
    peak_mb: int = 0
    hardware: str = ""


def main(arguments: list[str]) -> int:
    specs, lines, peaks = list(map(RunSpec.model_validate_json, arguments)), [], []
    try:
        for spec in specs:
            say(f"Trying {spec.name}")
            peaks.append((found := check_memory(spec)).peak_mb)
            lines.append(f"{spec.name}: {found.peak_mb:,} MB on {found.hardware}")
            gc.collect()
        for spec in one_for_each_backbone(specs):
            say(f"Trying {spec.backbone}")
            lines.append(f"{spec.backbone}: {check_generation(spec)}")
            gc.collect()
    except (UserError, OSError) as error:
        say(f"Error: {spec.name}: {error}")
        return 2
    print(json.dumps([lines, peaks]))
    return 0


def measure(spec: RunSpec, data: Path | tuple[int, int] | None, *_: Any) -> Measurement:
    """`data` is prepared, or the mean tokens of a source and of a target.

    Random weights take the same time as the model's own, and need no download. Without `data`,
    the model's own weights train on the longest texts that the run allows, for their memory.
    """
    tune_process(hardware := choose_hardware(spec.precision))
    reset_peak_memory(hardware.device)
    task = (
        TASKS[spec.task_type](data, spec).fitted(weights=False) if isinstance(data, Path) else None
    )
    spec, load = task.spec if task else spec, random_backbone if data else load_backbone
    with memory_for("loading the model"):
        loaded = build_model(spec, task.context() if task else None, hardware.bf16, load)
        loaded.model.check_target_fits(spec.max_new_tokens)
        model = loaded.model.put_on(hardware)
    size = min(spec.batch_size, (spec.micro_batch_size or spec.batch_size) * spec.devices_per_run)
    count = max(PROBE_ROWS[model.device.type] // size, 1) * size if data else size
    sources, targets = _sampled(loaded, task, count) if task else _made_up(loaded, data, count)
    tokens, source_tokens = (
        min(round(sum(map(len, side)) / count) + EXTRA_TOKENS, spec.max_new_tokens)
        for side in (targets, sources)
    )

    def answering(rows: Sequence[Tokens], beams: int, length: int) -> float:
        decoding = Decoding(num_beams=beams, min_new_tokens=length, max_new_tokens=length)
        return _timed(lambda: loaded.answer(rows, decoding)) / len(rows)

    with memory_for("generating"):
        # The first call also sets up the kernels. Trials decode greedily.
        answering(sources[:1], spec.num_beams, 1)
        answer = {n: answering(sources, n, tokens) for n in {1, spec.num_beams} if data}
    encode = train = 0.0
    if spec.epochs:
        model.backbone_dropout = spec.backbone_dropout
        model.gradient_checkpointing = spec.gradient_checkpointing
        if spec.compile and not data:  # A timing would be that of the compiler.
            model.compile_layers()
        cache = EncoderCache(model, "", None)
        step = TrainStep(model, spec, count)
        steps = count // size
        batches = [(sources[i::steps], targets[i::steps]) for i in range(steps)]
        with memory_for("training"):
            encode = _timed(lambda: cache.prepare_training(sources, spec)) if data else 0
            # The first step allocates the optimiser's state. Reading a loss waits for a GPU.
            float(step((sources[:1], targets[:1]), compare_terms=not data)["cross_entropy"])
            train = _timed(lambda: [float(step(batch)["cross_entropy"]) for batch in batches])
    weights, peak_mb = model.parameter_counts().total, peak_memory_mb(hardware.device)
    if hardware.bf16 and spec.protocol.for_deployment and fits_in_fp32(weights, hardware.device):
        peak_mb = max(peak_mb, BYTES_IN_BOTH_TYPES * weights // 2**20)
    return Measurement(
        load=LOAD_SECONDS + weights / WEIGHTS_LOADED_A_SECOND,
        encode=encode / count if getattr(model, "known_sources", None) else 0,
        train=train / count,
        answer=answer,
        rambling=1 if loaded.context.labels else max(source_tokens / tokens, 1),
        peak_mb=peak_mb,
        hardware=f"{machine(hardware.device)['device']}, {hardware.precision}",
    )


def _sampled(loaded: LoadedModel, task: Task, count: int) -> Batch:
    """Spread evenly over the lengths of the training data, the shortest first."""
    sources, targets = task.sample(loaded.tokenizer, SAMPLED_ROWS)
    order = sorted(range(len(sources)), key=lambda row: len(sources[row]) + len(targets[row]))
    picked = [order[(2 * i + 1) * len(order) // (2 * count)] for i in range(count)]
    return [sources[row] for row in picked], [targets[row] for row in picked]


def _made_up(loaded: LoadedModel, lengths: Any, count: int) -> Batch:
    limits = (loaded.model.max_source_length, loaded.spec.max_target_length)
    pairs = zip(lengths or limits, limits, strict=True)
    source, target = (np.zeros(min(pair), np.int32) for pair in pairs)
    return [source] * count, [target] * count


def _timed(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def check_memory(spec: RunSpec) -> Measurement:
    if spec.devices_per_run == 1:
        return measure(spec, None)
    work = partial(measure, spec, None)
    return Measurement(*run_on_devices(spec.devices_per_run, work, lambda _: None))


def one_for_each_backbone(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """For each backbone, the training run that changes the most of its weights."""

    def priority(spec: RunSpec) -> tuple[bool, ...]:
        return spec.tuning.is_large, not spec.tuning.virtual_tokens(), not spec.tuned_layers

    trained = sorted((spec for spec in specs if spec.epochs), key=priority)
    return list({(spec.backbone, spec.backbone_revision): spec for spec in trained}.values())


def check_generation(spec: RunSpec) -> str:
    """Train briefly, generate, and describe the result.

    Empty outputs are an error, unless too little training can explain them.
    """
    prompt_length = spec.prompt_length and min(spec.prompt_length, MAX_PROMPT_LENGTH)
    short = spec.model_copy(update=SHORT_TRAINING | {"prompt_length": prompt_length})
    with memory_for("loading the model"):
        loaded = build_model(short)
        model, tokenizer = loaded.model.put_on(choose_hardware(spec.precision)), loaded.tokenizer
    examples, steps = TokenizedExamples(_pairs(TRAIN_TURNS), tokenizer, ""), 0
    with memory_for("training"):
        if model.trained_weights():
            steps = train(model, examples, None, short, lambda _: None).steps
        has_fitted = cross_entropy(model, examples, short) < FITTED_LOSS
    with memory_for("generating"):
        outputs = generate(
            model, tokenizer.sources([source for source, _ in _pairs(TEST_TURNS)]), short
        )
    empty = tokenizer.decode(outputs).count("")
    found = f"{empty} of {len(outputs)} outputs are empty after {steps} steps of {spec.method}"
    if empty < MAX_EMPTY_SHARE * len(outputs):
        return found
    # A random model may write only spaces, which become visible between two words.
    word = tokenizer.targets(["a"])[0].tolist()
    framed = tokenizer.decode([word * 2, *([*word, *tokens, *word] for tokens in outputs)])
    if has_fitted or (len(set(framed)) == 1 and not spec.tuning.virtual_tokens()):
        raise UserError(
            f"{spec.backbone} does not generate text: {found} on ordinary sentences. Its runs "
            "would train to the end, and then score nothing. Try a lower learning_rate, or "
            "another backbone or revision."
        )
    say(f"Warning: {spec.backbone}: {found}. It has not learnt the task yet, so it may recover.")
    return f"{found}, which is too few to judge it"


def _pairs(turns: Sequence[tuple[str, str, str]]) -> list[tuple[str, str]]:
    return [
        (f"{question} We spoke of {topic}.", question.replace(f" {pronoun}", f" {topic}", 1))
        for question, topic, pronoun in turns
    ]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
