"""Seeded draws and invented names, shared by the grammars."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")

STEMS = (
    *("Zel", "Tor", "Vex", "Quil", "Bram", "Dov", "Fen", "Jor", "Kel", "Lum", "Nim", "Pel"),
    *("Ruv", "Sov", "Tam", "Ulm", "Wex", "Yor", "Gav", "Hul", "Mov", "Ost", "Brin", "Cor"),
)
ENDINGS = ("vik", "dor", "mir", "nix", "zan", "lok", "vex", "dra", "pol", "tak", "zor", "rum")
NAMES = tuple(stem + ending for stem in STEMS for ending in ENDINGS)
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = ("January", "March", "April", "June", "July", "September", "October", "December")
NUMBERS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


class Dice:
    """Uses only `Random.random`, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: int) -> None:
        self._random = Random(seed).random

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self._random() * len(choices))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())

    def words(self, slots: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """A word for each slot, and for the slots that every grammar has."""
        name, other, town = self.shuffled(NAMES)[:3]
        common = {"day": DAYS, "month": MONTHS, "number": NUMBERS}
        picked = {slot: self.pick(choices) for slot, choices in {**common, **slots}.items()}
        return {"name": name, "other": other, "town": town, **picked}
