"""Backbones, and the two backends that run them with a method: transformers' own, and packed."""
