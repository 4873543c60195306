"""STUB"""

from promptrig.data.user import check_source as check_columns  # noqa: F401
from promptrig.data.user import local_files  # noqa: F401
