"""Exports: runs as folders that work without promptrig."""
