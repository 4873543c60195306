"""Two prompt-learning papers as one pipeline, and the same comparisons on your own data."""

__version__ = "0.1.0"
