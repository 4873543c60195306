"""Signals, a killed coordinator, and other commands in the same project."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from scheduler.toys import (
    Background,
    dvc_has_nothing_to_do,
    eventually,
    make,
    run,
    stage,
    trace,
    wait_for,
)
from support.checkout import shell

pytestmark = pytest.mark.slow


def held(name, *deps):
    return stage(name, *deps, first=wait_for(f"{name}.go"))


def results(project):
    return list(project.glob(".promptrig/attempts/*/result.json"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_stages_checkpoint_and_keeps_what_is_done(project, number):
    saving = "trap 'sleep 0.5; touch checkpoint; exit 143' TERM; touch ready"
    slow = stage("slow", "a.out", first=f"{saving}; {wait_for('checkpoint')}")
    make(project, a=stage("a"), slow=slow, last=stage("last"))
    with Background(project, "--jobs=1") as first:
        first.until((project / "ready").exists)
        first.process.send_signal(number)
        assert "1 done, 1 stopped, 1 left" in first.end(128 + number)
    assert (project / "checkpoint").exists()
    assert run("--jobs=1") == 0
    assert trace(project) == ["a", "slow", "slow", "last"]


def test_a_second_ctrl_c_kills_a_stage_that_will_not_stop(project):
    deaf = stage("deaf", first="trap '' TERM; echo $$ > pid; mv pid ready; sleep 120")
    make(project, deaf=deaf)
    with Background(project, "--jobs=1") as first:
        first.until((project / "ready").exists)
        first.process.send_signal(signal.SIGINT)
        first.until(lambda: "Stopping" in first.said)
        first.process.send_signal(signal.SIGINT)
        first.end(130)
    eventually(lambda: not is_alive(int((project / "ready").read_text())))


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def test_after_sigkill_only_what_is_still_good_is_kept_and_nothing_starts_twice(project):
    stages = {name: held(name, "in") for name in ("running", "ended", "replaced")}
    stages |= {name: held(name, "edited") for name in ("outdated", "ended_outdated")}
    make(project, early=stage("early", "in"), **stages)
    (project / "edited").write_text("old\n")
    with Background(project, "--jobs=6") as first:
        first.until(lambda: len(trace(project)) == 6 and "done     early" in first.said)
    for name in ("ended", "replaced", "ended_outdated"):
        (project / f"{name}.go").touch()
    eventually(lambda: len(results(project)) == 3)
    (project / "replaced.out").write_text("from dvc checkout")
    (project / "edited").write_text("new\n")
    with Background(project, "--jobs=6") as second:
        second.until(lambda: len(trace(project)) == 9 and "adopted  running" in second.said)
        (project / "running.go").touch()
        (project / "outdated.go").touch()
        second.end()
    assert sorted(trace(project)[6:]) == ["ended_outdated", "outdated", "replaced"]
    assert (project / "ended_outdated.out").read_text().startswith("new")
    assert dvc_has_nothing_to_do(project) and not results(project)


def test_it_keeps_others_out(project, capfd):
    make(project, a=held("a"))
    with Background(project, "--jobs=1") as first:
        first.until(lambda: trace(project))
        assert run("--jobs=1") == 2 and "Another `promptrig run`" in capfd.readouterr().err
        assert "lock" in shell(project, "dvc repro", status=None)
        (project / "a.go").touch()
        first.end()
    assert trace(project) == ["a"]


def test_it_keeps_out_of_a_dvc_repro_that_is_waiting_for_a_stage(project, capfd):
    make(project, a=held("a"))
    with subprocess.Popen([sys.executable, "-m", "dvc", "repro", "-q"]) as repro:
        eventually(lambda: trace(project))
        status = run("--jobs=1")
        (project / "a.go").touch()
    assert (status, repro.returncode, trace(project)) == (2, 0, ["a"])


def test_a_terminal_shows_each_stage_s_latest_line_as_text(project):
    make(project, a=stage("a", first=f"echo '[/bold] 3 of 9' >&2; {wait_for('a.go')}"))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "promptrig", "run", "--jobs=1"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # The terminal closes with the process.
            while chunk := os.read(ours, 4096):
                screen += chunk
                if b"[/bold] 3 of 9" in screen:
                    (project / "a.go").touch()
    os.close(ours)
    assert process.returncode == 0 and b"1 in progress" in screen and b"1 done" in screen
