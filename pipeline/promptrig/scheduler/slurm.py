"""Attempts that run as Slurm jobs. squeue alone says how they are, since sacct may be missing."""

import io
import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, NamedTuple

from promptrig.config.params import SlurmSettings
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.scheduler import attempts
from promptrig.scheduler.attempts import Attempt

ENDED = {
    "BOOT_FAIL": "Its node did not start.",
    "CANCELLED": "Its job was cancelled.",
    "COMPLETED": "Its job left no result. Do the nodes share the project's folder?",
    "DEADLINE": "Its job missed its deadline.",
    "FAILED": "Its job died without a result. Do the nodes share the project's folder and Python?",
    "NODE_FAIL": "Its node failed.",
    "OUT_OF_MEMORY": "Its job ran out of memory. Raise slurm.memory_gb.",
    "PREEMPTED": "Its job was pre-empted.",
    "TIMEOUT": "Its job timed out before it could requeue. Raise slurm.warning_seconds.",
    # Not a state of Slurm's: squeue forgets a job minutes after its end.
    "FORGOTTEN": "Its job left the queue without a result.",
}
RUNNING = ("RUNNING", "COMPLETING", "SIGNALING")
# A shared file system may show a file this long after another host wrote it.
FILE_DELAY_SECONDS = 60
ANSWER_SECONDS = 60


class SlurmJob(NamedTuple):
    state: str
    # When it came into this state, if that happened in sight of this process.
    since: float = -math.inf


class Slurm:
    def __init__(self, settings: SlurmSettings) -> None:
        self._settings = settings
        self._jobs: dict[str, SlurmJob] = {}
        self._cancelled: set[str] = set()
        self._asked = -math.inf
        self._answering = True

    def start(self, attempt: Attempt) -> None:
        submit(self._settings, attempt)
        self._jobs[job_name(attempt)] = SlurmJob("PENDING", time.monotonic())

    def state(self, attempt: Attempt) -> str | None:
        """None once it has ended."""
        if time.monotonic() - self._asked >= self._settings.poll_seconds:
            self._ask()
        job = self._job(attempt)
        if job.state == "UNKNOWN":
            return "unknown"
        if job.state not in ENDED:
            return "running" if job.state in RUNNING else "queued"
        if attempt.status() is not None or job_name(attempt) in self._cancelled:
            return None
        # Some clusters cancel what they pre-empt, where others requeue it.
        if job.state == "PREEMPTED" and math.isfinite(job.since):
            try:
                self.start(attempt)
                return "queued"
            except UserError as error:
                say(f"Warning: {attempt.name} was pre-empted. {error}")
                self._cancelled.add(job_name(attempt))
        delayed = job.state in ("COMPLETED", "FORGOTTEN")
        return "running" if delayed and time.monotonic() - job.since < FILE_DELAY_SECONDS else None

    def stop(self, attempt: Attempt, number: int) -> None:
        """Slurm sends SIGTERM, and SIGKILL after its KillWait."""
        self._cancelled.add(job_name(attempt))
        try:
            _call("scancel", f"--user={os.getuid()}", f"--name={job_name(attempt)}")
        except UserError as error:
            say(f"Warning: {attempt.name} may still be running. {error}")
        self._asked = -math.inf

    def loss(self, attempt: Attempt) -> str:
        """Why it ended without a status. Slurm's own output would be gone with the attempt."""
        job = self._job(attempt)
        with attempt.log.open("ab") as log:
            for output in sorted(attempt.folder.glob("*_log.out")):
                log.write(output.read_bytes())
        lines = attempts.last_lines(attempt.log)[-attempts.LINES_OF_A_CRASH :]
        return "\n".join([*(lines if job.state == "FAILED" else []), ENDED[job.state]])

    def _job(self, attempt: Attempt) -> SlurmJob:
        return self._jobs.get(
            job_name(attempt), SlurmJob("FORGOTTEN" if self._answering else "UNKNOWN")
        )

    def _ask(self) -> None:
        try:
            listing = _call("squeue", "--me", "--all", "--states=all", "-h", "-Si", "-o%i %T %j")
        except UserError as error:
            if self._answering:
                say(f"Warning: {error} Its jobs count as unfinished until it answers.")
            self._answering = False
        else:
            self._answering = True
            self._note([line.split(" ", 2) for line in listing.splitlines()])
        self._asked = time.monotonic()

    def _note(self, rows: list[list[str]]) -> None:
        # Of two jobs with one name, the later took the place of the earlier.
        listed = {name: state for _, state, name in (row for row in rows if len(row) == 3)}
        for name in self._jobs.keys() | listed.keys():
            before = self._jobs.get(name)
            state = listed.get(name, "FORGOTTEN")
            if before is None:
                self._jobs[name] = SlurmJob(state)
            elif state != before.state and (name in listed or before.state not in ENDED):
                self._jobs[name] = SlurmJob(state, time.monotonic())


def _call(*command: str) -> str:
    # A user's own filters would hide jobs, which would then count as lost.
    ours = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command,
            env=ours,
            capture_output=True,
            errors="replace",
            timeout=ANSWER_SECONDS,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"{command[0]} does not answer: {error}.") from error
    if done.returncode:
        raise UserError(f"{command[0]} does not answer: {done.stderr.strip().rstrip('.')}.")
    return done.stdout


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

    from promptrig.scheduler.slurm_job import StageJob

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
