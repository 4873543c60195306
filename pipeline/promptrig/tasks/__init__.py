"""A task gives a run its examples and scores its outputs."""
