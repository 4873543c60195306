"""STUB"""

from promptrig.analogy.text import normalise  # noqa: F401
