"""What a task is: a module of this package with a subclass of `Task`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from promptrig.config.run_specs import RunSpec
from promptrig.evaluation.metrics import Score
from promptrig.training.codec import Codec
from promptrig.training.examples import Examples


class Outputs(NamedTuple):
    texts: list[str]
    # Whether each reached max_new_tokens before its end token.
    cut_off: list[bool]


# Sources, and the name of their set, to outputs.
Answer = Callable[[Sequence[str], str], Outputs]


@dataclass(frozen=True)
class MainTest:
    """The test set behind a run's main score, on which the run is checked for failed training."""

    sources: Sequence[str]
    outputs: Outputs
    # The main score of outputs for the first so many sources.
    score: Callable[[Sequence[str]], Score]
    # The answers that a classification task allows.
    labels: Collection[str] | None = None
    # False where the baseline is an exact solver, which no model is expected to beat.
    should_beat_baseline: bool = True


@dataclass
class Evaluation:
    main: MainTest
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

    @abstractmethod
    def training_examples(self, codec: Codec) -> Examples: ...

    @abstractmethod
    def validation_examples(self, codec: Codec) -> Examples | None: ...

    @abstractmethod
    def evaluate(self, codec: Codec, answer: Answer) -> Evaluation: ...
