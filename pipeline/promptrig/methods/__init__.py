"""Tuning methods, one a file, and the SPC loss that plugs into each."""
