"""Formal analogies: phrases, mining, splits, templates and the symbolic solver."""
