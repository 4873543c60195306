"""STUB"""

from promptrig.data.text import decode_lines, read_lines  # noqa: F401
