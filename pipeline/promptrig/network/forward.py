"""A released import path."""

from promptrig.models.base import Steering

__all__ = ["Steering"]
