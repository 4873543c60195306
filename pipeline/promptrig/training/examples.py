"""What the training loop reads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Protocol

from promptrig.network.packing import Tokens
from promptrig.training.codec import TEXTS_AT_ONCE, Codec

Batch = tuple[list[Tokens], list[Tokens]]


class Examples(Protocol):
    def __len__(self) -> int: ...

    def batch(self, indices: Sequence[int], epoch: int) -> Batch:
        """Sources and targets. They depend on nothing but the arguments and the run's seed."""


class FixedExamples:
    """Pairs of texts, tokenised once. The texts are not kept."""

    def __init__(self, pairs: Iterable[tuple[str, str]], codec: Codec, label: str) -> None:
        self.sources: list[Tokens] = []
        self.targets: list[Tokens] = []
        stream = iter(pairs)
        while chunk := list(islice(stream, TEXTS_AT_ONCE)):
            self.sources += codec.sources([source for source, _ in chunk], label)
            self.targets += codec.targets([target for _, target in chunk], label)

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
