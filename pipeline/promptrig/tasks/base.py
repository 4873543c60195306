"""What a task is: a module of this package with a subclass of `Task`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from promptrig.config.run_specs import RunSpec
from promptrig.training.codec import Codec
from promptrig.training.examples import Examples

# Sources, and the name of their set, to outputs.
Answer = Callable[[Sequence[str], str], list[str]]


@dataclass
class Evaluation:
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
