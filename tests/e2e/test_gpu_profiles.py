"""`make day` and `make paper` on two simulated GPUs, with tiny models for the backbones."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from promptrig.config.validate import read_params
from promptrig.data.origins import SAMPLE
from support.checkout import ROOT, copy_checkout, read_cells, set_params, shell
from support.engine import backbone
from support.held import Hold
from tools.record import targets

pytestmark = pytest.mark.slow
TWO_GPUS = {
    "PYTHONPATH": os.pathsep.join(
        str(ROOT / each) for each in ("tests/support/gpu_machine", "tests")
    ),
    "PROMPTRIG_CHECKPOINT_SECONDS": "0",
}
PROMPTS = {
    "methods": ["prompt_vocab", "spc_prompt_vocab"],
    "transfer_methods": ["spc_prompt_vocab"],
}
WHOLE = pytest.mark.skipif(
    not os.environ.get("PROMPTRIG_REHEARSE"), reason="takes long: set PROMPTRIG_REHEARSE=1"
)


def checkout(folder, **params):
    """The profile's settings, but for the models, the data and the amount of work."""
    short = {"epochs": 1, "batch_size": 4, "max_new_tokens": 3, "min_new_tokens": 0}
    bart, t5 = (short | {"backbone": str(backbone(kind))} for kind in ("bart", "t5"))
    overrides = {
        "spc": {"all": bart | {"max_source_length": 48, "transfer_steps": 1}},
        "paraphrase": {"all": t5 | {"max_new_tokens": 1}},
        "analogy": {"all": bart, "any_causal": {"backbone": str(backbone("gpt2"))}},
    }
    rows = {"train_rows": 16, "validation_rows": 8, "test_rows": 8}
    sizes = dict.fromkeys(("qrecc", "xsum", "domains", "qqp", "mrpc"), rows)
    sizes["analogy"] = rows | {"sentence_rows": 8}
    # A random model has no best learning rate, so a range would widen to its limit.
    search = {"trials": 1, "space": {"learning_rate": [0.001]}}
    shutil.copytree(SAMPLE, folder / "data")
    shutil.copy(ROOT / "Makefile", folder)
    (folder / ".venv").symlink_to(sys.prefix)
    settings = {"overrides": overrides, "data_overrides": sizes, "search": search}
    return copy_checkout(folder, data_dir="data", **settings | params)


def killed_in_mid_run(folder, command):
    """What the command printed before all its processes died at once, as in a power cut."""
    (hold := Hold(folder)).ask()
    with (log := folder.parent / "first.log").open("w") as stream:
        environment = {key: value for key, value in os.environ.items() if key != "DVC_ROOT"}
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            env=environment | TWO_GPUS,
            stdout=stream,
            stderr=stream,
        )
    while not hold.reached():
        assert process.poll() is None, log.read_text()
        time.sleep(0.1)
    family = psutil.Process(process.pid).children(recursive=True)
    for each in (psutil.Process(process.pid), *family):
        with suppress(psutil.NoSuchProcess):
            each.send_signal(signal.SIGKILL)
    process.wait()
    psutil.wait_procs(family, timeout=10)
    return log.read_text()


def made_twice(folder, command):
    """The output of the killed command, and of the one that finished its work."""
    first = killed_in_mid_run(folder, command)
    assert "Preflight: passed" in first and "hours, with 2 GPUs at work" in first
    assert {"gpu 0", "gpu 1"} == set(re.findall(r"gpu \d", first))
    second = shell(folder, command, **TWO_GPUS)
    (folder.parent / "second.log").write_text(second)
    assert "Preflight" not in second and "What is left takes" in second
    logs = [path.read_text() for path in folder.glob(".promptrig/logs/*.log")]
    assert any("resuming after step" in log for log in logs)
    records = [json.loads(path.read_text()) for path in folder.glob("results/**/run.json")]
    assert {record["provenance"]["device"] for record in records} == {"pretend"}
    return first, second


def test_make_day_checks_times_and_resumes(tmp_path):
    folder = checkout(tmp_path / "clone", seeds=[4], **PROMPTS)
    assert "finds no GPU" in shell(folder, "make -o setup day", 2, CUDA_VISIBLE_DEVICES="")
    assert not shell(folder, "git status --porcelain params.yaml")
    made_twice(folder, "make -o setup day TARGET=spc_prompt_words")
    params = read_params(folder / "params.yaml")[0]
    assert (params.profile, params.seeds) == ("day", [4])
    table = folder / "results/day/tables/spc_prompt_words.md"
    assert "Day profile" in table.read_text()
    assert ("spc_prompt_vocab/200", "trained") in read_cells(table.with_suffix(".csv"))


@WHOLE
@pytest.mark.parametrize(("profile", "seeds"), [("day", [0, 1, 2]), ("paper", [0])])
def test_every_table(profile, seeds, tmp_path):
    folder = checkout(tmp_path / "clone")
    if profile == "day":  # Its three seeds take long enough with two methods.
        set_params(folder, **PROMPTS)
    first, _ = made_twice(folder, f"make -o setup {profile}")
    assert read_params(folder / "params.yaml")[0].seeds == seeds
    assert re.findall(r"hours until (\S+)", first)[-1] == "report"
    for name in (*targets(), "claims"):
        assert (folder / f"results/{profile}/tables/{name}.csv").exists()
    assert "Every stage is up to date" in shell(folder, "promptrig run --dry", **TWO_GPUS)
