"""The promptrig command."""
