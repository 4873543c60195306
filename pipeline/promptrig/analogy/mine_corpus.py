"""STUB"""

from promptrig.analogy.mining import mine_corpus as run  # noqa: F401
