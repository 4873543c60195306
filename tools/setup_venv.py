"""Create .venv from the lock, unless it is up to date.

The syntax stays within Python 3.6, so that an old Python can say that it is too old.
"""

import fcntl
import hashlib
import json
import platform
import runpy
import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path
from typing import Any

OLDEST_PYTHON = (3, 11)
ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STATE = VENV / "promptrig.json"
LOCK = ROOT / "requirements.lock"
ENVIRONMENT = ROOT / "pipeline" / "promptrig" / "environment.py"
EXPORTS_HEADING = "\n# promptrig's settings, which set-up rewrites from here to the end.\n"


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def wanted() -> str:
    inputs = (LOCK, ROOT / "pyproject.toml", ENVIRONMENT)
    return hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()


def read_state() -> Any:
    try:
        return json.loads(STATE.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}


def write_state(ours: bool, installed: str) -> None:
    state = {"format": 1, "root": str(ROOT), "ours": ours, "installed": installed}
    draft = STATE.with_suffix(".partial")
    draft.write_text(json.dumps(state), encoding="utf-8")
    draft.replace(STATE)


def check_machine() -> None:
    if sys.version_info[:2] < OLDEST_PYTHON:
        sys.exit(
            f"promptrig needs Python 3.11 or later, and {sys.executable} is "
            f"{platform.python_version()}. Install a later one and name it, as in "
            "`make repro PYTHON=python3.12`."
        )
    if sys.platform == "darwin" and platform.machine() != "arm64":
        sys.exit("PyTorch has no builds for Intel Macs. On Apple silicon, use an arm64 Python.")
    if not find_spec("ensurepip"):
        sys.exit("This Python cannot create environments. Install your system's python3-venv.")


def set_up() -> None:
    state = read_state()
    # Scripts hold absolute paths, and pip takes a half-installed package for a whole one.
    sound = state.get("installed") and state.get("root") == str(ROOT) and PYTHON.exists()
    if sound and state["installed"] == wanted():
        return
    check_machine()
    # A .venv that the user made is installed into, and never deleted.
    ours = state.get("ours", not (VENV / "pyvenv.cfg").exists())
    if state and ours and not sound:
        say("The last set-up was interrupted, or the project has moved. Making .venv again.")
        remove_venv()
    VENV.mkdir(exist_ok=True)
    write_state(ours, installed="")
    if ours and not PYTHON.exists():
        venv.create(VENV, symlinks=True, prompt="promptrig")
    if not PYTHON.exists():
        sys.exit("The Python that .venv was made with is gone. Delete .venv, and run make again.")
    say("Installing the locked packages into .venv. The first time, this takes some minutes.")
    install()
    write_exports()
    write_state(ours, installed=wanted())


def remove_venv() -> None:
    """The state stays, so that an interrupt here is noticed too."""
    for path in VENV.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path != STATE:
            path.unlink()


def install() -> None:
    pip = ["pip", "install", "--quiet", "--disable-pip-version-check"]
    for command in (
        ["ensurepip"],
        # Not --no-deps: torch names the CUDA libraries that its build for this machine needs.
        [*pip, "--requirement", str(LOCK)],
        [*pip, "--no-deps", "--no-build-isolation", "--editable", str(ROOT)],
    ):
        if subprocess.call([str(PYTHON), "-m", *command], stdout=subprocess.DEVNULL):
            sys.exit("The install failed, for the reason above. Run make again to retry.")


def write_exports() -> None:
    """Plain `dvc` and `mlflow` commands then send no telemetry either."""
    settings = runpy.run_path(str(ENVIRONMENT))["QUIET"]
    settings["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    exports = "".join(f"export {name}={value}\n" for name, value in settings.items())
    for script in (VENV / "bin" / "activate", VENV / "bin" / "activate.fish"):
        original = script.read_text(encoding="utf-8").partition(EXPORTS_HEADING)[0]
        script.write_text(original + EXPORTS_HEADING + exports, encoding="utf-8")


def git(*arguments: str) -> bool:
    quiet = subprocess.DEVNULL
    return subprocess.call(["git", *arguments], cwd=ROOT, stdout=quiet, stderr=quiet) == 0


def check_git() -> None:
    """DVC needs a repository, and its experiments need a commit and an author."""
    if not (ROOT / ".git").exists() and not git("rev-parse") and git("init"):
        say("This folder was no git repository, which DVC needs, so it is now an empty one.")
    steps = []
    if not (git("config", "user.name") and git("config", "user.email")):
        steps += ['git config user.name "Your Name"', "git config user.email you@example.org"]
    if not git("rev-parse", "--verify", "HEAD"):
        steps += ['git add --all && git commit --message "Start from promptrig"']
    if steps:
        say("\n    ".join(["`dvc repro` works now. Before `dvc exp run`, do:", *steps]))


def main() -> None:
    if not shutil.which("git"):
        sys.exit("DVC needs git. Install it, and run make again.")
    # Two makes at once take turns.
    (ROOT / ".promptrig").mkdir(exist_ok=True)
    with (ROOT / ".promptrig" / "setup.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        set_up()
    check_git()
    say("For plain dvc, mlflow and promptrig commands, run:\n    source .venv/bin/activate")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Set-up was interrupted. Run make again to start it afresh.")
