"""Text to tokens and back."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from promptrig.errors import UserError
from promptrig.models.architectures import Architecture
from promptrig.models.base import Tokens

TEXTS_AT_ONCE = 1000


class TextTokenizer:
    def __init__(
        self,
        tokenizer: Any,
        architecture: Architecture,
        max_source_length: int,
        max_target_length: int,
        masks: bool = False,
    ) -> None:
        """Text that spells a special token is plain text, unless sources hold `masks`."""
        self._tokenizer = tokenizer
        self._masks = masks
        self._limits = {"source": max_source_length, "target": max_target_length}
        self.decoder_only = architecture.decoder_only
        start, end = (
            [tokenizer.bos_token_id] * architecture.starts_with_bos,
            [tokenizer.eos_token_id],
        )
        # The special tokens before and after each text.
        self._frames: dict[str, tuple[list[int], list[int]]] = (
            {"source": (end, []), "target": ([], end)}
            if architecture.decoder_only
            else {"source": (start, end), "target": (start, end)}
        )
        self.mask = architecture.mask_token or str(tokenizer.mask_token)
        # By split and side: the texts that were truncated, and those with unknown characters.
        self.truncated: Counter[str] = Counter()
        self.unreadable: Counter[str] = Counter()
        # Besides its unknown token, T5 finds the others in text that spells them.
        special = set(tokenizer.all_special_tokens) - ({self.mask} if masks else set())
        self._lost = set(tokenizer.convert_tokens_to_ids(list(special)))
        for side in self._limits:
            if self._room(side) < 1:
                raise UserError(f"max_{side}_length {self._limits[side]} leaves no room for text.")

    def sources(self, texts: Sequence[str], label: str = "") -> list[Tokens]:
        return self._encode(texts, "source", label)

    def targets(self, texts: Sequence[str], label: str = "") -> list[Tokens]:
        return self._encode(texts, "target", label)

    def decode(self, outputs: Sequence[Sequence[int]]) -> list[str]:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return [self._tokenizer.decode(tokens, **options).strip() for tokens in outputs]

    def is_cut_off(self, output: Sequence[int]) -> bool:
        return self._tokenizer.eos_token_id not in output

    def _room(self, side: str) -> int:
        return self._limits[side] - sum(map(len, self._frames[side]))

    def _encode(self, texts: Sequence[str], side: str, label: str) -> list[Tokens]:
        before, after = self._frames[side]
        room = self._room(side)
        encoded = []
        for first in range(0, len(texts), TEXTS_AT_ONCE):
            pieces = self._tokenizer(
                list(texts[first : first + TEXTS_AT_ONCE]),
                add_special_tokens=False,
                split_special_tokens=not self._masks,
                return_attention_mask=False,
                verbose=False,
            )
            for tokens in pieces["input_ids"]:
                if label and len(tokens) > room:
                    self.truncated[f"{label} {side}s"] += 1
                if label and not self._lost.isdisjoint(tokens):
                    self.unreadable[f"{label} {side}s"] += 1
                encoded.append(np.array(before + tokens[:room] + after, np.int32))
        return encoded
