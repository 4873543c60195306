"""Examples, and the batches in which they are trained on and generated for."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

import numpy as np
import torch

from promptrig.console import progress
from promptrig.data.template import Input
from promptrig.models.base import Tokens, TunedModel
from promptrig.models.tokenizer import TEXTS_AT_ONCE, TextTokenizer
from promptrig.specs import Decoding, TrainingSpec

Batch = tuple[list[Tokens], list[Tokens]]


class Examples(Protocol):
    def __len__(self) -> int: ...

    def batch(self, indices: Sequence[int], epoch: int) -> Batch:
        """Sources and targets. They depend on nothing but the arguments and the run's seed."""


class TokenizedExamples:
    """Pairs of texts, tokenised once. The texts are not kept."""

    def __init__(
        self, pairs: Iterable[tuple[Input, str]], tokenizer: TextTokenizer, label: str
    ) -> None:
        self.sources: list[Tokens] = []
        self.targets: list[Tokens] = []
        stream = iter(pairs)
        while chunk := list(islice(stream, TEXTS_AT_ONCE)):
            self.sources += tokenizer.sources([source for source, _ in chunk], label)
            self.targets += tokenizer.targets([target for _, target in chunk], label)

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
    """It depends on the seed and the sizes alone, so it is the same with and without SPC."""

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
SHARE_OF_GPU = 0.15
MAX_BEAMS = 1024


def generate(model: TunedModel, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
    """The output tokens, in the order of `sources`."""
    budget = CPU_BYTES
    if model.device.type == "cuda":
        budget = int(SHARE_OF_GPU * torch.cuda.get_device_properties(model.device).total_memory)

    def fitting(length: int) -> int:
        each = model.search_bytes(length - shared, decoding)
        return min(budget // each, MAX_BEAMS // decoding.num_beams)

    model.eval()
    outputs: dict[int, list[int]] = {}
    with model.sharing(sources) as shared, progress("generating", len(sources)) as advance:
        for rows in batches_by_length(sources, fitting):
            found = model.search([sources[row] for row in rows], decoding)
            outputs.update(zip(rows, found, strict=True))
            advance(len(rows))
    return [outputs[row] for row in range(len(sources))]


LABELS_AT_ONCE = 32


def label_probabilities(
    model: TunedModel, sources: Sequence[Tokens], labels: Sequence[Tokens]
) -> list[list[float]]:
    """For each source, each label's likelihood as a whole answer, as a share of all labels'."""
    groups = [labels[at : at + LABELS_AT_ONCE] for at in range(0, len(labels), LABELS_AT_ONCE)]
    model.eval()
    rows = []
    with model.sharing(sources), progress("scoring labels", len(sources)) as advance:
        for source in sources:
            scores = torch.cat([model.log_likelihoods(source, group) for group in groups])
            rows.append(scores.softmax(0).tolist())
            advance(1)
    return rows
