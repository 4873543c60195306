"""A released import path."""

from promptrig.models.base import Network, Stack

__all__ = ["Network", "Stack"]
