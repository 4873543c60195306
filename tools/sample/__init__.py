"""The seeded grammars that write the bundled sample: `python -m tools.sample`."""
