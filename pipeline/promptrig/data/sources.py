"""STUB"""

from promptrig.data.datasets import local_files  # noqa: F401
from promptrig.data.datasets.qrecc import QRECC_FILES  # noqa: F401
from promptrig.data.origins import SAMPLE  # noqa: F401
