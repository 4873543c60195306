"""A frozen encoder's outputs, computed once for a set of sources and shared between runs."""

import hashlib
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from promptrig.console import progress, say
from promptrig.errors import UserError
from promptrig.files import staged, value_hash
from promptrig.fingerprint import dotted_name, fingerprint
from promptrig.models.base import Steering, Tokens, TunedModel
from promptrig.models.packed.forward import project, run_stack
from promptrig.models.packed.layers import Packing
from promptrig.models.packed.model import PackedModel
from promptrig.specs import TrainingSpec
from promptrig.training.batches import batches_by_length

BUDGET_VARIABLE = "PROMPTRIG_ENCODER_CACHE_GB"
TOKENS_AT_ONCE = 2048


def budget_bytes() -> int:
    text = os.environ.get(BUDGET_VARIABLE, "2")
    try:
        return int(float(text) * 2**30)
    except (ValueError, OverflowError):
        raise UserError(f"{BUDGET_VARIABLE} must be a number, not {text!r}.") from None


class EncoderCache:
    """The budget bounds both what one run holds and, oldest out first, what `folder` holds."""

    def __init__(self, model: TunedModel, revision: str, folder: Path | None) -> None:
        self._model = model
        self._folder = folder
        self._dtype = torch.bfloat16 if model.bf16 else torch.float32
        self._free = budget_bytes()
        code = fingerprint([dotted_name(EncoderCache), dotted_name(type(model))])
        precision = (str(self._dtype), torch.get_float32_matmul_precision())
        self._identity = [revision, *precision, model.device.type, torch.__version__, code]

    def remember(self, sources: Sequence[Tokens]) -> None:
        """Have the model know these sources, if they all fit."""
        model = self._model
        if not isinstance(model, PackedModel) or not model.encoder_is_fixed or not sources:
            return
        lengths = [len(source) for source in sources]
        size = sum(lengths) * model.network.width * self._dtype.itemsize
        if size > self._free:
            say(f"Not caching {size / 2**30:.1f} GB of encoder outputs: see {BUDGET_VARIABLE}.")
            return
        self._free -= size
        states = self._stored(model, sources) if self._folder else self._compute(model, sources)
        keys = (source.tobytes() for source in sources)
        model.known_sources.update(zip(keys, states.split(lengths), strict=True))

    def prepare_training(self, sources: Sequence[Tokens], spec: TrainingSpec) -> None:
        if not spec.backbone_dropout:
            self.remember(sources)
            if spec.epochs * (spec.step_share or 1) > 1:
                self._remember_projections(sources)

    @torch.no_grad()
    def _remember_projections(self, sources: Sequence[Tokens]) -> None:
        """For known sources that come again, also keep a frozen decoder's keys and values of them.

        They take 2 x layers times the room. A GPU computes them faster than it could fetch them.
        """
        model = self._model
        if not isinstance(model, PackedModel) or model.device.type != "cpu":
            return
        stack = model.network.decoder
        crosses = [layer.cross_attn for layer in stack.layers if layer.cross_attn]
        weights = [w for each in crosses for m in (each.key, each.value) for w in m.parameters()]
        shape = (len(crosses), 2, stack.heads, -1, stack.head_size)
        size = sum(map(len, sources)) * -math.prod(shape) * self._dtype.itemsize
        known = all(source.tobytes() in model.known_sources for source in sources)
        if not known or size > self._free or any(weight.requires_grad for weight in weights):
            return
        self._free -= size
        model.eval()
        for rows in _batches(sources):
            keys = [sources[row].tobytes() for row in rows]
            hidden = torch.cat([model.known_sources[key] for key in keys])
            packing = Packing([sources[row] for row in rows], 0, model.device)
            with model.autocast():
                layers = [
                    project(stack, each, hidden, packing, per_example=True) for each in crosses
                ]
            for key, *pairs in zip(keys, *layers, strict=True):
                parts = [part for pair in pairs for part in pair]
                model.known_projections[key] = torch.cat(parts).view(shape)

    def forget(self) -> None:
        if isinstance(self._model, PackedModel):
            self._model.known_sources.clear()
            self._model.known_projections.clear()
        self._free = budget_bytes()

    def _stored(self, model: PackedModel, sources: Sequence[Tokens]) -> Tensor:
        assert self._folder is not None
        tokens = hashlib.sha256()
        for source in sources:
            tokens.update(len(source).to_bytes(4) + source.tobytes())
        path = self._folder / f"{value_hash([*self._identity, tokens.hexdigest()])}.safetensors"
        if (states := _read(path)) is not None:
            return states
        states = self._compute(model, sources)
        try:
            self._make_room(states.nbytes)
            with staged(path) as draft:
                save_file({"states": states}, draft, {"checksum": _checksum(states)})
        except (OSError, SafetensorError, UserError) as error:
            say(f"The encoder's outputs could not be saved for later runs: {error}")
        return states

    @torch.no_grad()
    def _compute(self, model: PackedModel, sources: Sequence[Tokens]) -> Tensor:
        lengths = [len(source) for source in sources]
        states = torch.empty(sum(lengths), model.network.width, dtype=self._dtype)
        slots = states.split(lengths)
        model.eval()
        with model.autocast(), progress("encoding", len(sources)) as advance:
            for rows in _batches(sources):
                hidden = run_stack(model.network.encoder, [sources[r] for r in rows], Steering())
                parts = hidden.hidden.cpu().split([lengths[row] for row in rows])
                for row, part in zip(rows, parts, strict=True):
                    slots[row].copy_(part)
                advance(len(rows))
        return states

    def _make_room(self, needed: int) -> None:
        assert self._folder is not None
        # Another run may be removing the same files.
        with suppress(FileNotFoundError):
            files = [(path.stat(), path) for path in self._folder.glob("*.safetensors")]
            excess = sum(status.st_size for status, _ in files) + needed - budget_bytes()
            for status, path in sorted(files, key=lambda file: file[0].st_mtime):
                if excess <= 0:
                    break
                path.unlink()
                excess -= status.st_size


def _batches(sources: Sequence[Tokens]) -> Iterator[list[int]]:
    """They depend on the sources alone, so every run, resumed or not, computes the same bits."""
    return batches_by_length(sources, lambda length: TOKENS_AT_ONCE // length)


def _read(path: Path) -> Tensor | None:
    try:
        os.utime(path)
        with safe_open(path, "pt") as stored:
            states = stored.get_tensor("states")
            if stored.metadata() == {"checksum": _checksum(states)}:
                return states
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, SafetensorError):
        pass
    say(f"The encoder cache {path.name} is damaged, and is computed again.")
    return None


def _checksum(states: Tensor) -> str:
    return str(zlib.crc32(states.view(torch.uint8).numpy().data))
