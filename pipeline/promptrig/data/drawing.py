"""Seeded draws that depend on no library."""

import hashlib
import math


def draw(seed: int, name: str) -> bytes:
    """A random sort key that no library's version and no other row can change."""
    return hashlib.sha256(f"{seed}:{name}".encode()).digest()


def share_of(count: int, share: float) -> int:
    """Rounded up, so that a small set keeps a row. In floats, 0.07 * 100 exceeds 7."""
    return math.ceil(round(count * share, 6))
