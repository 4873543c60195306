"""Runs of equal values in sorted arrays, and the pairs in them, without a loop in Python."""

from collections.abc import Iterator

import numpy as np

# Large intermediate results are made in chunks of about this many rows.
CHUNK_ROWS = 2**20


def is_run_start(*columns: np.ndarray) -> np.ndarray:
    """True where a row differs from the one before it in any column."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return changes


def runs(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the size of each run of equal rows."""
    starts = np.flatnonzero(is_run_start(*columns))
    return starts, np.diff(starts, append=len(columns[0]))


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """range(start, start + size) for each start and size, joined."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def count_pairs(sizes: np.ndarray) -> int:
    return int((sizes * (sizes - 1) // 2).sum())


def pairs_within(starts: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every two rows of each run, the earlier one first, in chunks."""
    rows = ranges(starts, sizes)
    later = np.repeat(starts + sizes, sizes) - rows - 1
    for chunk in chunks(later):
        yield np.repeat(rows[chunk], later[chunk]), ranges(rows[chunk] + 1, later[chunk])


def chunks(weights: np.ndarray) -> Iterator[slice]:
    """Slices that cover `weights`. Each sums to at most `CHUNK_ROWS`, plus its first item."""
    starts, sizes = runs(np.cumsum(weights) // CHUNK_ROWS)
    return map(slice, starts.tolist(), (starts + sizes).tolist())


def distinct(values: np.ndarray) -> np.ndarray:
    """As `np.unique`, but it sorts `values` in place, which takes less time and memory."""
    values.sort()
    return values[is_run_start(values)]
