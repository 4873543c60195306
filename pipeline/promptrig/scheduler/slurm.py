"""Run attempts as Slurm jobs. `slurm_job` is the code that runs inside each job.

A job's state comes from squeue alone, since a cluster may not have sacct.
"""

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

END_MESSAGES = {
    "BOOT_FAIL": "Its node did not start.",
    "CANCELLED": "Its job was cancelled.",
    "COMPLETED": "Its job left no result. Do the nodes share the project's folder?",
    "DEADLINE": "Its job missed its deadline.",
    "FAILED": "Its job died without a result. Do the nodes share the project's folder and Python?",
    "NODE_FAIL": "Its node failed.",
    "OUT_OF_MEMORY": "Its job ran out of memory. Raise slurm.memory_gb.",
    "PREEMPTED": "Its job was pre-empted.",
    "TIMEOUT": "Its job timed out before it could requeue. Raise slurm.warning_seconds.",
    # This is not a Slurm state: squeue forgets a job minutes after it ends.
    "FORGOTTEN": "Its job left the queue without a result.",
}
RUNNING = ("RUNNING", "COMPLETING", "SIGNALING")
# A shared file system may show a file this long after another host wrote it.
FILE_DELAY_SECONDS = 60
COMMAND_TIMEOUT_SECONDS = 60
# As in QOSMaxSubmitJobPerUserLimit. The general text beside it also names limits that never lift.
SUBMIT_LIMIT = re.compile(r"Submit\w*Limit")
CONNECTION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


def check_slurm(settings: SlurmSettings) -> None:
    # A job requeues itself with scontrol.
    for command in ("sbatch", "srun", "squeue", "scancel", "scontrol"):
        if not shutil.which(command):
            raise UserError(f"--slurm needs {command}, and this host has none.")
    if settings.warning_seconds >= 60 * settings.time_minutes:
        raise UserError("slurm.warning_seconds must be shorter than slurm.time_minutes.")


class JobState(NamedTuple):
    state: str
    # When the job entered this state, if this process saw that happen.
    since: float = -math.inf


class SlurmExecutor:
    def __init__(self, settings: SlurmSettings) -> None:
        self._settings = settings
        self._jobs: dict[str, JobState] = {}
        self._cancelled: set[str] = set()
        # Those that met the submit limit, with the time of their last try.
        self._held: dict[str, float] = {}
        self._refusals: dict[str, str] = {}
        self._polled = -math.inf
        self._answering = True

    def start(self, attempt: Attempt) -> None:
        try:
            _submit(self._settings, attempt)
        except UserError as error:
            if not SUBMIT_LIMIT.search(str(error)):
                raise
            if not self._held:
                say("Slurm's limit on submitted jobs is reached, so further stages wait here.")
            self._held[job_name(attempt)] = time.monotonic()
            return
        self._held.pop(job_name(attempt), None)
        self._jobs[job_name(attempt)] = JobState("PENDING", time.monotonic())

    def _try_again(self, attempt: Attempt) -> str | None:
        if (name := job_name(attempt)) in self._cancelled:
            return None
        if time.monotonic() - self._held[name] >= self._settings.poll_seconds:
            try:
                self.start(attempt)
            except UserError as error:
                self._refusals[name] = str(error)
                return None
        return "queued"

    def state(self, attempt: Attempt) -> str | None:
        if job_name(attempt) in self._held:
            return self._try_again(attempt)
        if time.monotonic() - self._polled >= self._settings.poll_seconds:
            self._poll()
        job = self._job(attempt)
        if job.state == "UNKNOWN":
            return "unknown"
        if job.state not in END_MESSAGES:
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
        """Slurm chooses the signals: SIGTERM, and then SIGKILL after its KillWait."""
        self._cancelled.add(job_name(attempt))
        try:
            _call("scancel", f"--user={os.getuid()}", f"--name={job_name(attempt)}")
        except UserError as error:
            say(f"Warning: {attempt.name} may still be running. {error}")
        self._polled = -math.inf

    def why_no_status(self, attempt: Attempt) -> str:
        """Also copy Slurm's own output to the log, since the attempt's folder is deleted."""
        if refusal := self._refusals.get(job_name(attempt)):
            return refusal
        job = self._job(attempt)
        with attempt.log.open("ab") as log:
            for output in sorted(attempt.folder.glob("*_log.out")):
                log.write(output.read_bytes())
        lines = attempts.last_lines(attempt.log)[-attempts.CRASH_LINES :]
        return "\n".join([*(lines if job.state == "FAILED" else []), END_MESSAGES[job.state]])

    def _job(self, attempt: Attempt) -> JobState:
        return self._jobs.get(
            job_name(attempt), JobState("FORGOTTEN" if self._answering else "UNKNOWN")
        )

    def _poll(self) -> None:
        try:
            listing = _call("squeue", "--me", "--all", "--states=all", "-h", "-Si", "-o%i %T %j")
        except UserError as error:
            if self._answering:
                say(f"Warning: {error} Its jobs count as unfinished until it answers.")
            self._answering = False
        else:
            self._answering = True
            self._update_jobs([line.split(" ", 2) for line in listing.splitlines()])
        self._polled = time.monotonic()

    def _update_jobs(self, rows: list[list[str]]) -> None:
        # If two jobs have the same name, the later one replaced the earlier.
        listed = {name: state for _, state, name in (row for row in rows if len(row) == 3)}
        for name in self._jobs.keys() | listed.keys():
            before = self._jobs.get(name)
            state = listed.get(name, "FORGOTTEN")
            if before is None:
                self._jobs[name] = JobState(state)
            elif state != before.state and (name in listed or before.state not in END_MESSAGES):
                self._jobs[name] = JobState(state, time.monotonic())


def job_name(attempt: Attempt) -> str:
    """The name is on disk before the job exists, so a crash cannot lose track of a job."""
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
        # submitit's own would be refused by a cluster that enforces them.
        "wckey": None,
        "ntasks_per_node": 1,
        "cpus_per_task": cpus,
        # Since Slurm 22.05, srun does not inherit this from sbatch.
        "srun_args": [f"--cpus-per-task={cpus}"],
        "mem": settings.memory_gb and f"{settings.memory_gb * devices}G",
        "gres": gpus if settings.use_gpus else None,
        "signal_delay_s": settings.warning_seconds,
        # A failing setup line ends the job, which would otherwise train in the wrong environment.
        "setup": ["set -e", *settings.setup],
        "stderr_to_stdout": True,
        "additional_parameters": {"requeue": True, **options},
    }


def _submit(settings: SlurmSettings, attempt: Attempt) -> None:
    import submitit

    from promptrig.scheduler.slurm_job import StageJob

    try:
        executor = submitit.SlurmExecutor(attempt.folder, settings.max_timeouts)
        executor.update_parameters(**sbatch_parameters(settings, attempt))
        # submitit both prints sbatch's error and raises it.
        with _outside_this_job(), redirect_stderr(io.StringIO()):
            executor.submit(StageJob(attempt.folder))
    except RuntimeError as error:
        raise UserError(f"Slurm refused it: {str(error).strip()}") from error


@contextmanager
def _outside_this_job() -> Iterator[None]:
    """Hide the coordinator's own Slurm variables, if it is a job, from the job that it submits.

    submitit's `clean_env` would also drop the variables by which sbatch finds the cluster.
    """
    is_job = "SLURM_JOB_ID" in os.environ
    names = [name for name in os.environ if is_job and name.startswith(("SLURM_", "SRUN_"))]
    own = {name: os.environ.pop(name) for name in names if name not in CONNECTION_VARIABLES}
    try:
        yield
    finally:
        os.environ.update(own)


def _call(*command: str) -> str:
    # A user's own filters would hide jobs, which would then count as lost.
    ours = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command,
            env=ours,
            capture_output=True,
            errors="replace",
            timeout=COMMAND_TIMEOUT_SECONDS,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"{command[0]} does not answer: {error}.") from error
    if done.returncode:
        raise UserError(f"{command[0]} does not answer: {done.stderr.strip().rstrip('.')}.")
    return done.stdout
