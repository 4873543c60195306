"""STUB"""

from promptrig.analogy.splits import split_corpus as run  # noqa: F401
