"""MLflow, as a view of the run folders that can be rebuilt at any time."""
