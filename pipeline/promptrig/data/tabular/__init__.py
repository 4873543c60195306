"""A user's own files, as people really have them. Importing this loads nothing heavy."""

from promptrig.data.tabular.formats import read_columns
from promptrig.data.tabular.text import decode_lines, read_lines

__all__ = ["decode_lines", "read_columns", "read_lines"]
