"""Examples, and the batches in which they are trained on and generated for."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar

import numpy as np
import torch

from promptrig.console import progress
from promptrig.models.base import Tokens, TunedModel
from promptrig.models.hardware import BatchLimit, total_memory
from promptrig.models.tokenizer import TEXTS_AT_ONCE, Example, TextTokenizer
from promptrig.specs import GENERATION_SHARE, Decoding, TrainingSpec

Batch = tuple[list[Tokens], list[Tokens]]


class Examples(Protocol):
    def __len__(self) -> int: ...

    def batch(self, indices: Sequence[int], epoch: int) -> Batch:
        """Sources and targets. They depend on nothing but the arguments and the run's seed."""


class TokenizedExamples:
    """Pairs of texts, tokenised once. The texts are not kept."""

    def __init__(self, pairs: Iterable[Example], tokenizer: TextTokenizer, label: str) -> None:
        self.sources: list[Tokens] = []
        self.targets: list[Tokens] = []
        stream = iter(pairs)
        while chunk := list(islice(stream, TEXTS_AT_ONCE)):
            sources, targets = tokenizer.examples(chunk, label)
            self.sources += sources
            self.targets += targets

    def __len__(self) -> int:
        return len(self.sources)

    def batch(self, indices: Sequence[int], epoch: int) -> Batch:
        return [self.sources[i] for i in indices], [self.targets[i] for i in indices]


def batches_by_length(
    sources: Sequence[Tokens], fitting: Callable[[int], int]
) -> Iterator[list[int]]:
    """Indices of sources, `fitting(length)` at a time. The longest, and likeliest to fail, lead."""
    order = sorted(range(len(sources)), key=lambda row: -len(sources[row]))
    first = 0
    while first < len(order):
        size = max(1, fitting(len(sources[order[first]])))
        yield order[first : first + size]
        first += size


@dataclass(frozen=True)
class Step:
    number: int
    epoch: int
    indices: list[int]
    validates: bool


class BatchSchedule:
    """It depends on the seed and the sizes alone, so it is the same for every method."""

    def __init__(self, examples: int, spec: TrainingSpec) -> None:
        self._examples, self._spec = examples, spec
        self.steps_per_epoch = math.ceil(examples / spec.batch_size)
        self.total = math.ceil(self.steps_per_epoch * spec.epochs * (spec.step_share or 1))
        count = min(spec.validations_per_epoch, max(self.steps_per_epoch, 1))
        self._validations = {
            math.ceil(self.steps_per_epoch * (i + 1) / count) for i in range(count)
        }
        self.validations_per_epoch = len(self._validations)

    def __iter__(self) -> Iterator[Step]:
        return self.after(0)

    def after(self, done: int) -> Iterator[Step]:
        size = self._spec.batch_size
        for epoch in range(done // self.steps_per_epoch, self._spec.epochs):
            order = np.random.default_rng([self._spec.seed, epoch]).permutation(self._examples)
            before = epoch * self.steps_per_epoch
            for index in range(max(done - before, 0), self.steps_per_epoch):
                if (number := before + index + 1) > self.total:
                    return
                indices = order[index * size : (index + 1) * size].tolist()
                validates = index + 1 in self._validations or number == self.total
                yield Step(number, epoch, indices, validates)

    def dropout_seed(self, step: Step, rank: int) -> int:
        """Each step has its own, so a checkpoint needs no generator's state."""
        sequence = np.random.SeedSequence(self._spec.seed, spawn_key=(step.number, rank))
        return int(sequence.generate_state(1, np.uint64)[0])


CPU_BYTES = 600 * 2**20
MAX_BEAMS = 1024


Answer = TypeVar("Answer")


def generate(model: TunedModel, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
    """The output tokens, in the order of `sources`."""
    return _answered(
        model, sources, decoding, "generating", lambda batch: model.search(batch, decoding)
    )


# Each has logits over the whole vocabulary.
LABELS_AT_ONCE = 256


def label_probabilities(
    model: TunedModel, sources: Sequence[Tokens], labels: Sequence[Tokens]
) -> list[list[float]]:
    """For each source, each label's likelihood as a whole answer, as a share of all labels'."""
    # In this order, labels that start alike are scored together, and share that work.
    order = sorted(range(len(labels)), key=lambda at: labels[at].tolist())
    ranked, back = [labels[at] for at in order], np.argsort(order).tolist()
    groups = [ranked[at : at + LABELS_AT_ONCE] for at in range(0, len(labels), LABELS_AT_ONCE)]

    def score(batch: Sequence[Tokens]) -> list[list[float]]:
        scores = torch.cat([model.log_likelihoods(batch, group) for group in groups], 1)
        return [[row[at] for at in back] for row in scores.softmax(1).tolist()]

    # It takes the memory of a search with a beam for each label.
    like = Decoding(num_beams=len(groups[0]), max_new_tokens=max(map(len, labels)))
    return _answered(model, sources, like, "scoring labels", score)


def _answered(
    model: TunedModel,
    sources: Sequence[Tokens],
    decoding: Decoding,
    activity: str,
    answer: Callable[[Sequence[Tokens]], list[Answer]],
) -> list[Answer]:
    """In the order of `sources`, from batches that are as large as the memory allows."""
    budget, limit = CPU_BYTES, BatchLimit(MAX_BEAMS)
    if model.device.type == "cuda":
        budget = int(GENERATION_SHARE * total_memory(model.device))

    def fitting(length: int) -> int:
        each = model.search_bytes(length - shared, decoding)
        return min(budget // each, MAX_BEAMS // decoding.num_beams)

    def in_parts(rows: list[int], size: int) -> list[Answer]:
        parts = (rows[at : at + size] for at in range(0, len(rows), size))
        return [each for part in parts for each in answer([sources[row] for row in part])]

    model.eval()
    answers: dict[int, Answer] = {}
    with model.sharing(sources) as shared, progress(activity, len(sources)) as advance:
        for rows in batches_by_length(sources, fitting):
            answers.update(zip(rows, limit.run(partial(in_parts, rows), len(rows)), strict=True))
            advance(len(rows))
    return [answers[row] for row in range(len(sources))]
