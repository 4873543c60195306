"""Attempts that run as Slurm jobs. squeue alone says how they are, since sacct may be missing."""

import math
import os
import subprocess
import time
from typing import NamedTuple

from promptrig.config.slurm import SlurmSettings
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.scheduling import logs
from promptrig.scheduling.attempts import Attempt
from promptrig.scheduling.submission import job_name, submit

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


class Job(NamedTuple):
    state: str
    # When it came into this state, if that happened in sight of this process.
    since: float = -math.inf


class Slurm:
    def __init__(self, settings: SlurmSettings) -> None:
        self._settings = settings
        self._jobs: dict[str, Job] = {}
        self._cancelled: set[str] = set()
        self._asked = -math.inf
        self._answering = True

    def start(self, attempt: Attempt) -> None:
        submit(self._settings, attempt)
        self._jobs[job_name(attempt)] = Job("PENDING", time.monotonic())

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
        lines = logs.last_lines(attempt.log)[-logs.LINES_OF_A_CRASH :]
        return "\n".join([*(lines if job.state == "FAILED" else []), ENDED[job.state]])

    def _job(self, attempt: Attempt) -> Job:
        return self._jobs.get(job_name(attempt), Job("FORGOTTEN" if self._answering else "UNKNOWN"))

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
                self._jobs[name] = Job(state)
            elif state != before.state and (name in listed or before.state not in ENDED):
                self._jobs[name] = Job(state, time.monotonic())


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
