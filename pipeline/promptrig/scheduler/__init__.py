"""`promptrig run`: the stale stages of DVC's graph, on many cores, GPUs or nodes at once."""
