"""From an attempt to a Slurm job, through submitit."""

import io
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

from promptrig.config.slurm import SlurmSettings
from promptrig.errors import UserError
from promptrig.scheduling.attempts import Attempt

TO_REACH_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


def check_slurm(settings: SlurmSettings) -> None:
    # A job requeues itself with scontrol.
    for command in ("sbatch", "srun", "squeue", "scancel", "scontrol"):
        if not shutil.which(command):
            raise UserError(f"--slurm needs {command}, and this host has none.")
    if settings.warning_seconds >= 60 * settings.time_minutes:
        raise UserError("slurm.warning_seconds must be shorter than slurm.time_minutes.")


def job_name(attempt: Attempt) -> str:
    """It is on disk before the job exists, so no crash can lose sight of a job."""
    return f"{re.sub(r'[^A-Za-z0-9_@-]', '_', attempt.name)[:80]}.{attempt.token}"


def sbatch_parameters(settings: SlurmSettings, attempt: Attempt) -> dict[str, Any]:
    devices, cpus = attempt.devices, settings.cpus * attempt.devices
    gpus = ":".join(filter(None, ("gpu", settings.gpu_type, str(devices))))
    options = {name: value for name, value in settings.options.items() if value is not False}
    return {
        "job_name": job_name(attempt),
        "partition": settings.partition,
        "account": settings.account,
        "time": settings.time_minutes,
        "ntasks_per_node": 1,
        "cpus_per_task": cpus,
        # Since Slurm 22.05, srun does not inherit this from sbatch.
        "srun_args": [f"--cpus-per-task={cpus}"],
        "mem": settings.memory_gb and f"{settings.memory_gb * devices}G",
        "gres": gpus if settings.use_gpus else None,
        "signal_delay_s": settings.warning_seconds,
        # A line that fails ends the job, where it would otherwise train without what it sets up.
        "setup": ["set -e", *settings.setup],
        "stderr_to_stdout": True,
        "additional_parameters": {"requeue": True, **options},
    }


def submit(settings: SlurmSettings, attempt: Attempt) -> None:
    import submitit

    from promptrig.scheduling.slurm_job import StageJob

    try:
        executor = submitit.SlurmExecutor(attempt.folder, settings.max_timeouts)
        executor.update_parameters(**sbatch_parameters(settings, attempt))
        # submitit both prints sbatch's complaint and raises it.
        with _outside_this_job(), redirect_stderr(io.StringIO()):
            executor.submit(StageJob(attempt.folder))
    except RuntimeError as error:
        raise UserError(f"Slurm refused it: {str(error).strip()}") from error


@contextmanager
def _outside_this_job() -> Iterator[None]:
    """The coordinator may be a job itself, whose variables would bind a new one.

    submitit's `clean_env` would also drop those by which sbatch finds the cluster.
    """
    is_job = "SLURM_JOB_ID" in os.environ
    names = [name for name in os.environ if is_job and name.startswith(("SLURM_", "SRUN_"))]
    own = {name: os.environ.pop(name) for name in names if name not in TO_REACH_THE_CLUSTER}
    try:
        yield
    finally:
        os.environ.update(own)
