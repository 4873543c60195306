"""A released import path, which users' own methods rely on."""

from promptrig.specs import ModelSpec, RunSpec

__all__ = ["ModelSpec", "RunSpec"]
