"""STUB"""

from promptrig.data.datasets.qrecc import prepare  # noqa: F401
