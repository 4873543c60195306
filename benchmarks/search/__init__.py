"""Whether a search finds the learning rate that a wide grid of whole runs would, and its cost."""
