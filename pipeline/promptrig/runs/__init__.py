"""One run from its spec to its folder, and back to a model."""
