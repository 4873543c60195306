"""A task gives a run its examples, and writes its outputs down for scoring."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from promptrig.data.prepared import Output, Row
from promptrig.data.template import Input
from promptrig.models.tokenizer import TextTokenizer
from promptrig.record import Context
from promptrig.specs import RunSpec
from promptrig.training.batches import Batch, Examples

# Inputs, and the name under which their truncation is counted, to outputs.
Answer = Callable[[Sequence[Input], str], list[Output]]


class Task(ABC):
    # By the names of their files. The first gives a run's main score.
    test_sets: tuple[str, ...] = ("",)

    def __init__(self, folder: Path, spec: RunSpec) -> None:
        self.folder, self.spec = folder, spec

    def fitted(self, weights: bool = True) -> Self:
        """With the settings that follow from its data. See `fit_to_data`."""
        return self

    def context(self) -> Context:
        return Context()

    def summary(self) -> dict[str, Any]:
        """What a run remembers of its data, in order to be scored."""
        return {}

    def seen_rows(self) -> Iterable[Row]:
        """Those that the run meets in training, validation or its context."""
        return ()

    def check(self, tokenizer: TextTokenizer) -> list[str]:
        """Before training: warnings about text that the model cannot read or write, or an error."""
        return []

    def sample(self, tokenizer: TextTokenizer, count: int) -> Batch:
        """The first training examples, for an estimate of their cost."""
        examples = self.training_examples(tokenizer)
        return examples.batch(range(min(len(examples), count)), 0)

    @abstractmethod
    def test_sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def training_examples(self, tokenizer: TextTokenizer) -> Examples: ...

    @abstractmethod
    def validation_examples(self, tokenizer: TextTokenizer) -> Examples | None: ...

    @abstractmethod
    def predict(
        self, name: str, tokenizer: TextTokenizer, answer: Answer, part: slice | None = None
    ) -> list[Row]:
        """The rows of a test set's file, or of "validation". `part` is of its examples."""
