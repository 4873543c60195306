"""`--slurm` on a real Slurm. The stages' own traces show how often each was started."""

import os
import signal
from dataclasses import replace

import pytest
import yaml

from promptrig.config.params import SlurmSettings
from promptrig.config.validate import read_params
from promptrig.errors import UserError
from promptrig.scheduler.attempts import Attempt
from promptrig.scheduler.resources import on_slurm
from promptrig.scheduler.slurm import SlurmExecutor, job_name, sbatch_parameters
from promptrig.tracking.store import open_store, warn_on_failure
from scheduler.cluster import ON_THE_CPU, jobs, slurm
from scheduler.toys import (
    Background,
    dvc_has_nothing_to_do,
    eventually,
    make,
    run,
    trace,
    training,
    wait_for,
)

ATTEMPT = Attempt("train@a b", "token", "", [], "", {}, "", [], True, [], devices=2, started=0)


def configure(folder, **settings):
    (folder / "params.yaml").write_text(yaml.safe_dump({"slurm": ON_THE_CPU | settings}))


def saving(name):
    """Like a training: it takes a while to write its checkpoint, and resumes from that."""
    trap = f"trap 'sleep 1; touch {name}.checkpoint; exit 140' USR2 TERM"
    return f"{trap}; touch {name}.ready; until test -e {name}.checkpoint; do sleep 0.1; done"


def test_a_job_asks_for_resources_for_each_of_its_devices():
    settings = SlurmSettings(gpu_type="a100", cpus=3, memory_gb=10, options={"qos": "long"})
    asked = sbatch_parameters(settings, ATTEMPT)
    assert (asked["gres"], asked["cpus_per_task"], asked["mem"]) == ("gpu:a100:2", 6, "20G")
    assert asked["additional_parameters"] == {"requeue": True, "qos": "long"}


def test_mistakes_in_the_settings_are_named(tmp_path):
    configure(tmp_path, partiton="a", account="a\n#SBATCH -N9", options={"job-name": "x"})
    mistakes = "\n".join(read_params(tmp_path / "params.yaml")[1])
    assert "Did you mean partition?" in mistakes and "slurm.account: should be one line" in mistakes
    assert "slurm.options.job-name" in mistakes


def test_a_stage_waits_at_the_submit_limit_and_names_no_wckey(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    attempt = replace(ATTEMPT, state_folder=str(tmp_path))
    executor = SlurmExecutor(SlurmSettings(poll_seconds=1e-9))

    def answer(script):
        for name, text in {
            "sbatch": script,
            "srun": "",
            "squeue": f"echo 7 RUNNING {job_name(attempt)}",
        }.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)

    answer("echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1")
    executor.start(attempt)
    assert executor.state(attempt) == "queued"
    answer(f"cp $1 {tmp_path}/script; echo Submitted batch job 7")
    assert [executor.state(attempt) for _ in range(2)] == ["queued", "running"]
    assert "wckey" not in (tmp_path / "script").read_text()
    answer("echo 'sbatch: error: QOSMaxWallDurationPerJobLimit' >&2; exit 1")
    with pytest.raises(UserError, match="Slurm refused it"):
        executor.start(attempt)


def test_a_job_is_not_taken_for_lost_while_squeue_is_down(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("PATH", str(tmp_path))
    executor, states = SlurmExecutor(SlurmSettings(poll_seconds=1e-9)), []
    for script in ("exit 1", f"echo 7 PENDING {job_name(ATTEMPT)}", "exit 1"):
        (tmp_path / "squeue").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "squeue").chmod(0o755)
        states.append(executor.state(ATTEMPT))
    assert states == ["unknown", "queued", "queued"]
    assert "squeue does not answer" in capfd.readouterr().err


@pytest.mark.slow
def test_jobs_resume_after_a_time_limit_s_warning_and_after_pre_emption(cluster, project):
    make(project, **{name: training(project, name, first=saving(name)) for name in ("t", "p")})
    configure(project, max_jobs=1)
    with Background(project, "--slurm") as coordinator:
        coordinator.until((project / "t.ready").exists)
        assert not jobs("p")
        slurm("scancel", "--signal=USR2", *jobs("t"))
        coordinator.until((project / "p.ready").exists)
        slurm("sbatch", "--partition=urgent", "--cpus-per-task=2", "--mem=1", "--wrap=true")
        coordinator.end()
    assert trace(project) == ["t", "t", "p", "p"]
    assert len(jobs("t")) == 1 and jobs("p", "PREEMPTED")


@pytest.mark.slow
def test_a_killed_coordinator_s_jobs_are_adopted_and_ctrl_c_cancels_them(cluster, tmp_path):
    folder = tmp_path / "my study's folder"
    stages = {name: training(folder, name, first=wait_for(f"{name}.go")) for name in ("x", "y")}
    make(folder, **stages, z=training(folder, "z", first=saving("z")))
    configure(folder)
    with Background(folder, "--slurm") as first:
        first.until(lambda: len(trace(folder)) == 2 and "queued   z" in first.said)
    (folder / "x.go").touch()
    eventually(lambda: jobs("x", "COMPLETED"))
    with Background(folder, "--slurm") as second:
        second.until(lambda: "adopted  z" in second.said)
        (folder / "y.go").touch()
        second.until(lambda: "done     y" in second.said and (folder / "z.ready").exists())
        second.process.send_signal(signal.SIGINT)
        assert "2 done, 1 stopped" in second.end(130)
    assert [len(jobs(name)) for name in "xyz"] == [1, 1, 1]
    eventually((folder / "z.checkpoint").exists)
    with Background(folder, "--jobs=1") as third:
        third.end()
    assert sorted(trace(folder)) == ["x", "y", "z", "z"] and dvc_has_nothing_to_do(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"setup": ["ls no-such-module"]}, "no-such-module"),
        ({"partition": "none"}, "Invalid partition"),
    ],
)
def test_a_job_without_a_result_fails_with_its_cause(cluster, project, capfd, settings, message):
    make(project, dead=training(project, "dead"))
    configure(project, **settings)
    assert run("--slurm") == 1
    assert message in capfd.readouterr().err and not trace(project)
    configure(project)
    assert run("--slurm") == 0


def test_a_job_leaves_a_local_store_alone(project, monkeypatch, capfd):
    for name, value in on_slurm(1, None).training.variables.items():
        monkeypatch.setenv(name, value)
    with warn_on_failure(), open_store():
        pytest.fail("The store was open_store.")
    assert not list(project.iterdir()) and not capfd.readouterr().err
