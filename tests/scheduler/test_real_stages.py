"""The real stages on tiny models, held against `dvc repro` and against what then really runs."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from promptrig.data.origins import SAMPLE
from promptrig.scheduler import preflight
from scheduler.cluster import ON_THE_CPU, jobs, slurm
from scheduler.toys import Background, run
from support.checkout import copy_checkout, set_params, shell, stages_run
from support.held import STEP, Hold
from support.tiny import save_tiny

pytestmark = pytest.mark.slow
PROMPT, FINETUNE = "train@qrecc-prompt_vocab-0", "train@qrecc-finetune-0"
RUNS = "results/demo/runs"


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    return str(save_tiny("bart", tmp_path_factory.mktemp("bart")))


def tiny(bart, **prompt):
    return {"spc": {"all": {"backbone": bart, "max_new_tokens": 4}, "any_prompt": prompt}}


def checkout(folder, bart):
    shutil.copytree(SAMPLE / "qrecc", folder / "data/qrecc")
    methods = {"methods": ["finetune", "prompt_vocab"], "transfer_methods": ["prompt_vocab"]}
    return copy_checkout(folder, overrides=tiny(bart), data_dir="data", **methods)


@pytest.fixture(scope="module")
def by_dvc(tmp_path_factory, bart):
    folder = checkout(tmp_path_factory.mktemp("by_dvc"), bart)
    shell(folder, "dvc repro spc_table2")
    return folder


@pytest.fixture
def built(by_dvc, project):
    return shutil.copytree(by_dvc, project, dirs_exist_ok=True)


def contents(folder):
    patterns = ("tables/spc_table2.csv", "runs/*/*.jsonl", "runs/*/*.safetensors")
    files = [path for each in patterns for path in (folder / "results/demo").glob(each)]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def dry(capfd, *targets):
    capfd.readouterr()
    assert run(*targets, "--dry") == 0
    return {line.split()[0]: line for line in capfd.readouterr().out.splitlines()}


def test_two_jobs_give_the_table_and_the_weights_of_dvc_repro(by_dvc, bart, project, capfd):
    checkout(project, bart)
    foretold = dry(capfd, "spc_table2")
    assert not (project / RUNS).exists()
    assert run("spc_table2", "--jobs=2") == 0
    assert "Table 2" in capfd.readouterr().out
    assert len(contents(project)) >= 7 and contents(project) == contents(by_dvc)
    assert stages_run(shell(project, "dvc repro spc_table2")) == {"plan"}
    records = [json.loads(path.read_text()) for path in project.glob(f"{RUNS}/*/run.json")]
    assert foretold["Total"].split()[1] == str(sum(each["training"]["steps"] for each in records))


def test_a_claim_trains_only_its_own_runs_with_their_searches(bart, project, capfd):
    checkout(project, bart)
    claim, methods = "spc_helps_prompt_qrecc", ["finetune", "prompt_vocab", "spc_prompt_vocab"]
    set_params(project, methods=methods, search={"trials": 3})
    foretold = dry(capfd, claim)
    # Three trials, one more as the range widens, and two finalists, all of 6 steps.
    assert foretold["search@qrecc-prompt_vocab"].split()[1] == "36" and "hours" in foretold["This"]
    assert run(claim) == 0
    assert "SPC improves prompt tuning on QReCC." in capfd.readouterr().out
    assert {path.name for path in (project / RUNS).iterdir()} == {
        f"qrecc-{m}-0" for m in methods[1:]
    }
    assert run("spc_helps_prefix_qrecc") == 2 and "needs spc_prefix_dec" in capfd.readouterr().err


def test_dry_names_the_setting_and_the_file_and_removes_nothing(built, bart, capfd):
    before = contents(built)
    set_params(built, overrides=tiny(bart, prompt_length=7), slurm={"partition": "other"})
    stale = dry(capfd, "spc_table2")
    assert stale.keys() == {"Stage", PROMPT, "spc_table2", "Total", "Checkpoints", "This"}
    assert "prompt_length" in stale[PROMPT] and stale[PROMPT].endswith("-> 7")
    with (built / "data/qrecc/qrecc_test.json").open("a") as data:
        data.write("\n")
    stale = dry(capfd, "spc_table2")
    assert "the data file qrecc_test.json changed" in stale["prepare@qrecc"]
    assert "after prepare@qrecc" in stale[FINETUNE] and contents(built) == before


def test_the_recipe_keeps_results_after_a_harmless_change(built, capfd):
    source = built / "pipeline/promptrig/models/virtual_tokens.py"
    source.write_text(re.sub(r"\bfound\b", "renamed", source.read_text()))
    assert dry(capfd, "spc_table2")[PROMPT].endswith("  the code changed")
    shell(built, "dvc commit --force --with-deps spc_table2")
    assert stages_run(shell(built, "dvc repro spc_table2")) == {"plan"}


def test_dry_counts_the_paper_profile_without_a_gpu(built, bart, capfd):
    # Without the usual max_new_tokens, which is below this profile's min_new_tokens.
    overrides = {"spc": {"all": {"backbone": bart}}}
    set_params(built, profile="paper", data_dir=None, overrides=overrides)
    row = dry(capfd, FINETUNE)[FINETUNE].split()
    # 50 epochs over nine tenths of QReCC's 63,501 turns, 16 at a time.
    assert row[1] == f"{50 * 3572:,}"


def test_the_preflight_comes_once_before_long_work_and_stops_what_cannot_work(
    built, bart, monkeypatch, capfd
):
    monkeypatch.setattr(preflight, "LONG_STEPS", 10)
    before, store = contents(built), (built / "mlflow.db").read_bytes()
    set_params(built, overrides=tiny(bart, epochs=5, max_new_tokens=2000))
    assert run(PROMPT, "--jobs=1") == 2
    assert "preflight failed" in (said := capfd.readouterr().err) and "positions" in said
    set_params(built, overrides=tiny(bart, epochs=5))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        assert run(PROMPT, "--jobs=1") == 2
    assert "Make room" in capfd.readouterr().err
    assert contents(built) == before and (built / "mlflow.db").read_bytes() == store
    # The stage fails, and so stays stale.
    monkeypatch.setenv("PROMPTRIG_CHECKPOINT_SECONDS", "often")
    for expected in (True, False):
        assert run(PROMPT, "--jobs=1") == 1
        assert ("Preflight: passed" in capfd.readouterr().err) == expected


def test_a_workspace_runs_with_a_preflight(tmp_path, bart):
    rows = (f"text {number},copy {number}\n" for number in range(40))
    (tmp_path / "pairs.csv").write_text("a,b\n" + "".join(rows))
    shell(tmp_path, "promptrig init study --data pairs.csv --source a --target b --no-probe")
    overrides = {"own": {"all": {"backbone": bart, "max_new_tokens": 4, "epochs": 1}}}
    set_params(folder := tmp_path / "study", own_methods=["lora"], overrides=overrides)
    said = shell(folder, "promptrig run --jobs 2 --preflight")
    assert "pairs-lora-0: " in said and (folder / "results/own/tables/pairs.csv").exists()
    assert stages_run(shell(folder, "dvc repro")) == {"plan"}


def test_a_job_is_requeued_at_its_time_limit_only_once_it_has_a_checkpoint(cluster, built, bart):
    name = "train@qrecc-prompt_vocab-1"
    set_params(built, overrides=tiny(bart, epochs=3), seeds=[1], slurm=ON_THE_CPU)
    (hold := Hold(built, linger=5)).ask()
    log = built / f".promptrig/logs/{name}.log"
    with Background(built, name, "--slurm") as coordinator:
        coordinator.until(hold.reached)
        slurm("scancel", "--signal=USR2", *jobs(name))
        coordinator.until(lambda: not jobs(name, "RUNNING"))
        # By now a cluster with cgroups would be killing what is left of the job.
        assert f"Stopped by SIGUSR2 after step {STEP}." in log.read_text()
        coordinator.end()
    assert f"resuming after step {STEP}." in log.read_text() and len(jobs(name)) == 1


def test_slurm_builds_a_table_with_one_job_requeued_and_one_cancelled(cluster, built, bart):
    # The gate holds the fine-tuning's job, so that it can be cancelled before it ends.
    gate = "[[ $SLURM_JOB_NAME != *finetune* ]] || until test -e go; do sleep 0.1; done"
    set_params(built, overrides=tiny(bart, epochs=3), slurm=ON_THE_CPU | {"setup": [gate]})
    (hold := Hold(built)).ask()
    (built / "mlflow.db").unlink()
    with Background(built, "spc_table2", "--slurm", PROMPTRIG_CHECKPOINT_SECONDS="0") as first:
        first.until(hold.reached)
        slurm("scontrol", "requeue", *jobs(PROMPT))
        slurm("scancel", *jobs(FINETUNE))
        said = first.end(status=1)
    assert "job was cancelled" in said and "skipped  spc_table2" in said
    assert "resuming after step" in (built / f".promptrig/logs/{PROMPT}.log").read_text()
    with closing(sqlite3.connect(built / "mlflow.db")) as store:
        mirrored = store.execute("SELECT name, status FROM runs ORDER BY name").fetchall()
    assert mirrored == [("qrecc-prompt_vocab-0", "FINISHED"), ("qrecc-untuned-0", "FINISHED")]
    (built / "go").touch()
    assert "Table 2" in shell(built, "promptrig run spc_table2 --slurm")
    assert (len(jobs(PROMPT)), len(jobs(FINETUNE))) == (1, 2)
    assert stages_run(shell(built, "dvc repro spc_table2")) == {"plan"}
