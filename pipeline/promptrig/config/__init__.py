"""Settings: what a user writes, and the frozen specs that stages read."""
