"""STUB"""

from promptrig.data.datasets.glue import prepare_mrpc as prepare  # noqa: F401
