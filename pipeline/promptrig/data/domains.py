"""STUB"""

from promptrig.data.datasets.domains import prepare  # noqa: F401
