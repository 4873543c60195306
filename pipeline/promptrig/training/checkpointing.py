"""A training's state between two steps, and its last two checkpoints on disk."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from promptrig.console import say
from promptrig.files import check_format, file_hash, remove, staged_folder, sync


class TrainState(NamedTuple):
    # Anything that JSON can hold.
    values: dict[str, Any]
    tensors: dict[str, Tensor]

    def group(self, name: str) -> dict[str, Tensor]:
        """The tensors that `grouped` put under this name."""
        lead = f"{name}/"
        return {k.removeprefix(lead): v for k, v in self.tensors.items() if k.startswith(lead)}


def grouped(**groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{name}/{k}": v for name, tensors in groups.items() for k, v in tensors.items()}


class Checkpointer:
    """This one saves nothing. `runs.resume.DiskCheckpointer` writes to disk."""

    def restored(self) -> TrainState | None:
        return None

    def maybe_save(self, take: Callable[[], TrainState], last: bool = False) -> None:
        """Called wherever training could resume. It may raise, to stop there."""


FORMAT = 1
NAME = re.compile(r"checkpoint-\d+")
CONTENT = "*.safetensors"


class CheckpointFolder:
    def __init__(self, folder: Path, key: str) -> None:
        self._folder, self._key = folder, key

    def save(self, state: TrainState) -> None:
        stored = stored_checkpoints(self._folder)
        # First, so that the disk never needs room for three.
        for path in [*stored[:-1], *self._folder.glob(".checkpoint-*")]:
            remove(path)
        serial = _serial(stored[-1]) + 1 if stored else 1
        about = {"format": FORMAT, "key": self._key, "values": state.values}
        tensors = {name: tensor.detach().contiguous() for name, tensor in state.tensors.items()}
        with staged_folder(self._folder / f"checkpoint-{serial}", durable=True) as draft:
            save_file(tensors, draft / "state", {"promptrig": json.dumps(about)})
            (draft / "state").rename(draft / f"{file_hash(draft / 'state')}.safetensors")
        sync(self._folder.parent)

    def latest(self) -> TrainState | None:
        """The newest that is whole. Any that is newer and damaged is removed."""
        stored = stored_checkpoints(self._folder)
        while stored:
            path = stored.pop()
            if state := self._read(path):
                return state
            instead = "Trying the one before" if stored else "Training starts from the beginning"
            say(f"Warning: The checkpoint {path} is damaged, or another run's. {instead}.")
            remove(path)
        return None

    def _read(self, folder: Path) -> TrainState | None:
        path = next(folder.glob(CONTENT), None)
        if path is None or file_hash(path) != path.stem:
            return None
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["promptrig"])
            check_format(about, FORMAT, path)
            if about["key"] != self._key:
                return None
            # Copies, since a mapped file would keep its disk space after it is removed.
            names = file.keys()
            return TrainState(
                about["values"], {name: file.get_tensor(name).clone() for name in names}
            )


def stored_checkpoints(folder: Path) -> list[Path]:
    """The oldest comes first."""
    return sorted((p for p in folder.glob("checkpoint-*") if NAME.fullmatch(p.name)), key=_serial)


def _serial(path: Path) -> int:
    return int(path.name.rpartition("-")[2])
