"""The papers' claims as data, the rules that decide them, and their verdicts."""
