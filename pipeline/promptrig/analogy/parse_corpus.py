"""STUB"""

from promptrig.analogy.parsing import parse_corpus as run  # noqa: F401
