"""The Python API, which `promptrig` itself exports."""
