"""STUB"""

from promptrig.data.datasets.glue import prepare_qqp as prepare  # noqa: F401
