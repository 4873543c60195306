"""Which examples each step sees, and after which steps validation comes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from promptrig.config.run_specs import TrainingSpec


@dataclass(frozen=True)
class Step:
    number: int
    epoch: int
    indices: list[int]
    validates: bool


class Schedule:
    """It depends on the seed and the sizes alone, so a method and its SPC twin share it."""

    def __init__(self, examples: int, spec: TrainingSpec) -> None:
        self._examples, self._spec = examples, spec
        self.steps_per_epoch = math.ceil(examples / spec.batch_size)
        self.total = self.steps_per_epoch * spec.epochs
        count = spec.validations_per_epoch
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
                indices = order[index * size : (index + 1) * size].tolist()
                yield Step(before + index + 1, epoch, indices, index + 1 in self._validations)

    def dropout_seed(self, step: Step, rank: int) -> int:
        """Each step has its own, so a checkpoint needs no generator's state."""
        sequence = np.random.SeedSequence(self._spec.seed, spawn_key=(step.number, rank))
        return int(sequence.generate_state(1, np.uint64)[0])
