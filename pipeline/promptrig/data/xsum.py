"""STUB"""

from promptrig.data.datasets.xsum import prepare  # noqa: F401
