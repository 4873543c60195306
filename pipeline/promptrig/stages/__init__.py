"""What the DVC stages do."""
