"""Runs as folders that transformers or PEFT loads without promptrig."""
