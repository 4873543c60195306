"""Where the project lives, and the environment that every entry point sets first."""

import os
import subprocess
from pathlib import Path

QUIET = {
    "DVC_NO_ANALYTICS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_VERBOSITY": "error",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # transformers would fetch unpinned CUDA kernels, and a second copy of .bin weights.
    "USE_HUB_KERNELS": "0",
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}
# A stage that was given a GPU has this variable. Without the GPU, it is to "refuse" or to "warn".
WITHOUT_GPU = "PROMPTRIG_WITHOUT_GPU"


def turn_telemetry_off() -> None:
    """Call before importing the libraries, which read these once."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    # OpenMP's idle threads spin for milliseconds. Beside a busy process they then hold the core
    # that a working thread needs, and a run takes several times as long.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def project_root() -> Path:
    """The user's own checkout, also while DVC runs an experiment in a temporary copy of it."""
    return Path(os.environ.get("DVC_ROOT") or working_copy())


def working_copy() -> Path:
    """The project whose code runs. In a queued experiment, that is the temporary copy."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir()), here)


def in_project(name: str) -> Path:
    """A path as params.yaml gives it: a relative one starts at the project's root."""
    return project_root() / Path(name).expanduser()


def state_folder() -> Path:
    """What DVC does not track: the MLflow store, downloads and caches."""
    return project_root() / ".promptrig"


def git(*arguments: str, cwd: Path | None = None) -> str:
    """What it prints. Empty if it fails, as it does outside a repository, or is not installed."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments], cwd=cwd, capture_output=True
        )
    except FileNotFoundError:
        return ""
    return "" if done.returncode else done.stdout.decode(errors="replace")
