"""How a CPU run's process holds its memory. None of it changes a result."""

import ctypes
import os
from contextlib import suppress

# See mallopt(3).
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
# Larger blocks still go back at once. Kept, they would be cut up by small ones and never reused.
LARGEST_KEPT = 32 * 2**20


def tune_allocation() -> None:
    # oneDNN keeps a kernel, of about half a megabyte, for each of the last 1,024 shapes.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    # glibc would return a step's tensors to the system, and fault them in again a step later.
    with suppress(OSError, AttributeError):
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)
        library.mallopt(M_TRIM_THRESHOLD, -1)
