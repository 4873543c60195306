"""`promptrig run`: run the stale stages of DVC's graph in parallel, on cores, GPUs or Slurm.

Start reading at `session`, which plans, runs the `preflight` and hands the stages to the
`coordinator`. That starts each stage as an attempt (`attempts`), on this host (`local`) or as a
job (`slurm`), and records the result through `dvc_adapter`. `dry_run` only lists the work, and
`schedule` orders it by the preflight's estimates.
"""
