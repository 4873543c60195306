"""Data sets, from their own files to one prepared format."""
