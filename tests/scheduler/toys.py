"""Small pipelines of shell commands, whose own traces show what really ran."""

import json
import os
import subprocess
import sys
import time

import yaml

from promptrig.cli.main import main
from promptrig.files import write_text
from promptrig.schema import Job, Stage, TrainArgs
from promptrig.specs import RunSpec
from support.checkout import shell

PATIENCE_SECONDS = 120


def stage(name, *deps, first="true", **more):
    """It notes its start in `trace`, runs `first`, and writes its name after its inputs."""
    inputs = " ".join(deps) or "/dev/null"
    command = f"echo {name} >> trace; {first} && (cat {inputs}; echo {name}) > {name}.out"
    return {"cmd": command, "deps": list(deps), "outs": [f"{name}.out"], **more}


def wait_for(path):
    """A shell command. It gives up, so that a broken test leaves no process behind."""
    return (
        f"timeout --foreground {PATIENCE_SECONDS} sh -c 'until test -e {path}; do sleep 0.1; done'"
    )


def make(folder, **stages):
    (folder / ".dvc").mkdir(parents=True, exist_ok=True)
    (folder / ".dvc/config").write_text("[core]\nno_scm = true\ncheck_update = false\n")
    (folder / "dvc.yaml").write_text(yaml.safe_dump({"stages": stages}, sort_keys=False))
    (folder / "in").write_text("one\n")
    return folder


def training(folder, name, devices=1, **options):
    """A stage whose plan says that it trains."""
    names = {"paper": "own", "profile": "own", "task": "t", "method": "lora", "family": "lora"}
    spec = RunSpec(**names, backbone="none", devices_per_run=devices)
    args = TrainArgs(jobs=[Job(spec=spec, data="data", parent="runs")], receipt="receipt.json")
    write_text(folder / f"plan/{name}.json", Stage(uses=(), code="", args=args).to_json())
    return stage(name, f"plan/{name}.json", **options)


def trace(folder):
    path = folder / "trace"
    return path.read_text().split() if path.exists() else []


def run(*arguments):
    """The status of `promptrig run` in the working directory, in this process."""
    try:
        main(["run", *arguments])
    except SystemExit as ending:
        return ending.code


def dvc_has_nothing_to_do(folder):
    return json.loads(shell(folder, "dvc status --json")) == {}


class Background:
    """`promptrig run` as a process of its own, for signals."""

    def __init__(self, folder, *arguments, **variables):
        self._log = folder / f"said-{time.monotonic_ns()}"
        environment = {key: value for key, value in os.environ.items() if key != "DVC_ROOT"}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "promptrig", "run", *arguments],
                cwd=folder,
                env=environment | variables,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def said(self):
        return self._log.read_text()

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            ended = self.process.poll() is not None
            if found := condition():
                return found
            assert not ended and time.monotonic() < deadline, self.said
            time.sleep(0.05)

    def end(self, status=0):
        assert self.process.wait(2 * PATIENCE_SECONDS) == status, self.said
        return self.said

    def kill(self):
        self.process.kill()
        self.process.wait()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
