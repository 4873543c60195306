"""Released import paths, which users' own methods rely on. The code is in `promptrig.models`."""
