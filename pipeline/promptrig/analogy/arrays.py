"""Runs of equal values in sorted arrays, and the pairs in them, without a loop in Python."""

from collections.abc import Iterator

import numpy as np

# Large intermediate results are made in parts of about this many rows.
ROWS_AT_ONCE = 2**20


def firsts(*columns: np.ndarray) -> np.ndarray:
    """True where a row differs from the one before it in any column."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return changes


def runs(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the size of each run of equal rows."""
    starts = np.flatnonzero(firsts(*columns))
    return starts, np.diff(starts, append=len(columns[0]))


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """range(start, start + size) for each start and size, joined."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def count_pairs(sizes: np.ndarray) -> int:
    return int((sizes * (sizes - 1) // 2).sum())


def pairs_within(starts: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every two rows of each run, the earlier one first, in parts."""
    rows = ranges(starts, sizes)
    later = np.repeat(starts + sizes, sizes) - rows - 1
    for part in parts(later):
        yield np.repeat(rows[part], later[part]), ranges(rows[part] + 1, later[part])


def parts(weights: np.ndarray) -> Iterator[slice]:
    """Slices that cover `weights`. Each weighs `ROWS_AT_ONCE` at most, its first item aside."""
    starts, sizes = runs(np.cumsum(weights) // ROWS_AT_ONCE)
    return map(slice, starts.tolist(), (starts + sizes).tolist())


def distinct(values: np.ndarray) -> np.ndarray:
    """As `np.unique`, but it sorts `values` in place, which takes less time and memory."""
    values.sort()
    return values[firsts(values)]
