"""Sets of analogies, in memory and on disk: each term once, and four numbers for an analogy.

A set is `<name>.json`, its terms, and `<name>.npy`, its rows. Its folder has a `manifest.json`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from promptrig.analogy.definition import Analogy
from promptrig.errors import UserError, suggestion
from promptrig.files import check_format, file_hash, read_json, value_hash, write_json

FORMAT = 1
MANIFEST = "manifest.json"
# What the parse stage writes, and the one set of the mining stage.
PHRASES = "phrases.json"
MINED = "analogies"
CHUNK_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Analogies(Sequence[Analogy]):
    terms: Sequence[str]
    # [count, 4]: indices of terms.
    rows: np.ndarray

    @classmethod
    def of(cls, analogies: Iterable[Sequence[str]]) -> Self:
        index: dict[str, int] = {}
        rows = [[index.setdefault(term, len(index)) for term in terms] for terms in analogies]
        return cls(list(index), np.array(rows, np.int32).reshape(-1, 4))

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Analogy: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray) -> "Analogies": ...

    def __getitem__(self, index: int | slice | np.ndarray) -> "Analogy | Analogies":
        if isinstance(index, slice | np.ndarray):
            return Analogies(self.terms, self.rows[index])
        return Analogy(*(self.terms[term] for term in self.rows[index].tolist()))

    def __iter__(self) -> Iterator[Analogy]:
        terms = np.array(self.terms, object)
        for first in range(0, len(self), CHUNK_ROWS):
            yield from map(Analogy._make, terms[self.rows[first : first + CHUNK_ROWS]].tolist())


def save_set(folder: Path, name: str, analogies: Analogies) -> dict[str, Any]:
    """Write the set, and return its entry for the manifest's `splits`."""
    used = np.zeros(len(analogies.terms), bool)
    used[analogies.rows] = True
    terms, rows = folder / f"{name}.json", folder / f"{name}.npy"
    write_json(terms, [analogies.terms[index] for index in np.flatnonzero(used).tolist()])
    np.save(rows, (np.cumsum(used, dtype=np.int32) - 1)[analogies.rows])
    return {"rows": len(analogies), "sha256": value_hash([file_hash(terms), file_hash(rows)])}


def load_set(folder: Path, name: str) -> Analogies:
    sets = read_manifest(folder)["splits"]
    if name not in sets:
        raise UserError(f"{folder} has no set {name}. {suggestion(name, sets)}")
    try:
        return Analogies(read_json(folder / f"{name}.json"), np.load(folder / f"{name}.npy"))
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"The set {name} in {folder} is damaged: {error}") from None


def write_manifest(folder: Path, **entries: Any) -> None:
    write_json(folder / MANIFEST, {"format": FORMAT, **entries})


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = read_json(folder / MANIFEST)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {folder / MANIFEST}: {error}") from None
    check_format(manifest, FORMAT, folder / MANIFEST)
    return manifest
