"""STUB"""

from promptrig.analogy.mining import mine_file, write_tsv  # noqa: F401
