"""STUB"""

from promptrig.data.user import prepare, read_pairs  # noqa: F401
