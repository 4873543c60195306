"""One run's work, shared between its processes. With one process, each function does nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import Tensor, distributed

Item = TypeVar("Item")


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def is_writer() -> bool:
    return rank() == 0


def own_share(items: Sequence[Item]) -> Sequence[Item]:
    """Each item is in exactly one process's share. A share may be empty."""
    return items[rank() :: count()]


def joined(share: list[Item]) -> list[Item]:
    """The results of every process's `own_share`, in the order of the items."""
    if count() == 1:
        return share
    shares: list[Any] = [None] * count()
    distributed.all_gather_object(shares, share)
    return [shares[i % len(shares)][i // len(shares)] for i in range(sum(map(len, shares)))]


def summed(part: Tensor) -> Tensor:
    """The sum over processes, in place. It does not wait for a GPU."""
    if count() > 1:
        distributed.all_reduce(part)
    return part


@contextmanager
def writer_first() -> Iterator[None]:
    """The other processes enter once the writer has left, and find what it wrote."""
    if not is_writer():
        distributed.barrier()
    yield
    if is_writer() and count() > 1:
        distributed.barrier()
