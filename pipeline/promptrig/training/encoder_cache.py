"""A frozen encoder's outputs, computed once for a set of sources and shared between runs."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from promptrig.console import progress, say
from promptrig.errors import UserError
from promptrig.files import staged, value_hash
from promptrig.fingerprint import fingerprint
from promptrig.methods.seq2seq import Seq2Seq
from promptrig.methods.trainable import Trainable
from promptrig.network.forward import Steering, run_stack
from promptrig.network.packing import Tokens
from promptrig.training.examples import batches_by_length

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

    def __init__(self, model: Trainable, revision: str, folder: Path | None) -> None:
        self._model = model
        self._folder = folder
        self._dtype = torch.bfloat16 if model.bf16 else torch.float32
        self._free = budget_bytes()
        code = fingerprint([__name__])
        self._identity = [revision, str(self._dtype), model.device.type, torch.__version__, code]

    def remember(self, sources: Sequence[Tokens]) -> None:
        """Have the model know these sources, if they all fit."""
        model = self._model
        if not isinstance(model, Seq2Seq) or not model.encoder_is_fixed or not sources:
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

    def forget(self) -> None:
        if isinstance(self._model, Seq2Seq):
            self._model.known_sources.clear()
        self._free = budget_bytes()

    def _stored(self, model: Seq2Seq, sources: Sequence[Tokens]) -> Tensor:
        assert self._folder is not None
        tokens = hashlib.sha256()
        for source in sources:
            tokens.update(len(source).to_bytes(4) + source.tobytes())
        path = self._folder / f"{value_hash([*self._identity, tokens.hexdigest()])}.safetensors"
        try:
            os.utime(path)
            return load_file(path)["states"]
        except FileNotFoundError:
            pass
        except SafetensorError:
            say(f"The encoder cache {path.name} is damaged, and is computed again.")
        states = self._compute(model, sources)
        self._make_room(states.nbytes)
        with staged(path) as draft:
            save_file({"states": states}, draft)
        return states

    @torch.no_grad()
    def _compute(self, model: Seq2Seq, sources: Sequence[Tokens]) -> Tensor:
        lengths = [len(source) for source in sources]
        states = torch.empty(sum(lengths), model.network.width, dtype=self._dtype)
        slots = states.split(lengths)
        model.eval()
        with model.autocast(), progress("encoding", len(sources)) as advance:
            # The batches depend on the sources alone, so every run would compute the same bits.
            for rows in batches_by_length(sources, lambda length: TOKENS_AT_ONCE // length):
                hidden = run_stack(model.network.encoder, [sources[r] for r in rows], Steering())
                parts = hidden.hidden.split([lengths[row] for row in rows])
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
