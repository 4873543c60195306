"""A task gives a run its examples, and scores its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from promptrig.data.prepared import (
    Row,
)
from promptrig.data.template import Input
from promptrig.evaluation.metrics import Score
from promptrig.models.tokenizer import Example, TextTokenizer
from promptrig.specs import RunSpec
from promptrig.training.batches import Examples


class Output(NamedTuple):
    text: str
    # Whether it reached max_new_tokens before its end token.
    cut_off: bool = False
    # Of each label, where the answer is the likeliest.
    probabilities: dict[str, float] | None = None


class Context(NamedTuple):
    """What a model needs of the training data in order to answer. Its run remembers it."""

    # They stand before every input.
    examples: Sequence[Example] = ()
    # The answers to choose from. Without any, the model writes freely.
    labels: Sequence[str] = ()


# Inputs, and the name of their set, to outputs.
Answer = Callable[[Sequence[Input], str], list[Output]]


def texts_of(outputs: Iterable[Output]) -> list[str]:
    return [output.text for output in outputs]


@dataclass(frozen=True)
class MainTest:
    """The test set behind a run's main score, on which the run is checked for failed training."""

    sources: Sequence[Input]
    outputs: list[Output]
    # The main score of outputs for the first so many sources.
    score: Callable[[Sequence[str]], Score]
    # The answers that a classification task allows.
    labels: Collection[str] | None = None
    # False where the baseline is an exact solver, which no model is expected to beat.
    should_beat_baseline: bool = True


@dataclass
class Evaluation:
    # None for a search's trial, which is not tested.
    main: MainTest | None
    metrics: dict[str, float] = field(default_factory=dict)
    # By test set. A task's only test set has the name "".
    predictions: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    # The examples in each test set, each of which may be asked in several ways.
    sizes: dict[str, int] = field(default_factory=dict)
    # What a method that learns nothing scores on the same examples.
    baseline: dict[str, float] = field(default_factory=dict)
    validation: dict[str, float] = field(default_factory=dict)
    # What a reader of the scores should know.
    notes: list[str] = field(default_factory=list)


class Task(ABC):
    def __init__(self, folder: Path, spec: RunSpec) -> None:
        self.folder, self.spec = folder, spec

    def fitted(self, weights: bool = True) -> Self:
        """With the settings that follow from its data. See `fit_to_data`."""
        return self

    def context(self) -> Context:
        return Context()

    def summary(self) -> dict[str, Any]:
        """What a run remembers of its data, in order to be scored on other data later."""
        return {}

    def seen_rows(self) -> Iterable[Row]:
        """Those that the run meets in training, validation or its context."""
        return ()

    def check(self, tokenizer: TextTokenizer) -> list[str]:
        """Before training: warnings about text that the model cannot read or write, or an error."""
        return []

    @abstractmethod
    def training_examples(self, tokenizer: TextTokenizer) -> Examples: ...

    @abstractmethod
    def validation_examples(self, tokenizer: TextTokenizer) -> Examples | None: ...

    @abstractmethod
    def validate(self, tokenizer: TextTokenizer, answer: Answer) -> dict[str, float]:
        """The scores on validation data. It reads no test data."""

    @abstractmethod
    def evaluate(self, tokenizer: TextTokenizer, answer: Answer) -> Evaluation: ...
