"""The `slurm` section of params.yaml. No stage's plan holds it, so it retrains nothing."""

from typing import Annotated

from pydantic import AfterValidator, Field

from promptrig.config.data_specs import Spec
from promptrig.config.settings import Count, Positive, Rate, Switch

# Jobs are found, warned and requeued by the first, and other keys set the rest.
OWN_OPTIONS = {
    *("job-name", "output", "error", "open-mode", "signal", "requeue", "no-requeue"),
    *("array", "nodes", "ntasks", "ntasks-per-node", "time", "cpus-per-task"),
}


def _one_line(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("Input should be one line of text")
    return text


def _option_name(name: str) -> str:
    if not name.replace("-", "").isalnum() or not name[0].isalpha():
        raise ValueError("Input should be a long option of sbatch without its leading dashes")
    if name in OWN_OPTIONS:
        raise ValueError("Input should be an option that promptrig leaves to you")
    return name


Line = Annotated[str, AfterValidator(_one_line)]


class SlurmSettings(Spec):
    partition: Line | None = None
    account: Line | None = None
    time_minutes: Positive = 1440
    use_gpus: Switch = True
    gpu_type: Line | None = None
    # These two are for each of a run's devices.
    cpus: Positive = 4
    memory_gb: Positive | None = 32
    max_jobs: Positive = 32
    setup: list[str] = []
    options: dict[Annotated[str, AfterValidator(_option_name)], bool | int | Line] = {}
    # How long before its time limit a job is told to write its checkpoint.
    warning_seconds: Annotated[Positive, Field(le=65535)] = 180
    max_timeouts: Count = 50
    poll_seconds: Rate = 15
