"""A training's state between two steps, and what the loop asks of whoever keeps it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor


class Snapshot(NamedTuple):
    # Anything that JSON can hold.
    values: dict[str, Any]
    tensors: dict[str, Tensor]

    def group(self, name: str) -> dict[str, Tensor]:
        """The tensors that `grouped` put under this name."""
        lead = f"{name}/"
        return {k.removeprefix(lead): v for k, v in self.tensors.items() if k.startswith(lead)}


def grouped(**groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{name}/{k}": v for name, tensors in groups.items() for k, v in tensors.items()}


class Keeper:
    """This one keeps nothing. See `runs.resumption` for one that does."""

    def restored(self) -> Snapshot | None:
        return None

    def offer(self, take: Callable[[], Snapshot], last: bool = False) -> None:
        """Called wherever training could go on from. It may raise, to stop there."""
