"""A stage that was given a GPU never trains on the CPU unnoticed."""

import os

import pytest
import torch

from promptrig.config.params import SlurmSettings
from promptrig.environment import WITHOUT_GPU
from promptrig.errors import UserError
from promptrig.models import hardware
from promptrig.scheduler import probe, resources, session
from promptrig.scheduler.local import LocalExecutor
from promptrig.scheduler.slurm import check_slurm
from scheduler.toys import make, run, stage, trace, training
from support.engine import spec_of

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update it."
NOTE = f"echo ${WITHOUT_GPU} > $DVC_STAGE.told"


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", None)
    hardware._warn_once.cache_clear()


@pytest.mark.parametrize(
    ("cuda", "said", "cause"),
    [
        (None, "", "a build for CPUs alone"),
        ("13.0", OLD_DRIVER, "CUDA 13.0, which needs a later driver: The NVIDIA driver"),
        ("13.0", "No CUDA GPUs are available", "available. CUDA_VISIBLE_DEVICES is '3'"),
    ],
)
def test_the_preflight_refuses_and_names_the_cause(no_gpu, monkeypatch, capfd, cuda, said, cause):
    def start():
        raise RuntimeError(said)

    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "init", start)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv(WITHOUT_GPU, "refuse")
    assert probe.main([spec_of("bart", "lora").model_dump_json()]) == 2
    assert "was given a GPU" in (message := capfd.readouterr().err) and cause in message


@pytest.mark.parametrize(
    ("told", "card", "warnings"), [("warn", False, 1), ("", True, 1), ("", False, 0)]
)
def test_the_cpu_in_place_of_a_gpu_is_one_warning(no_gpu, monkeypatch, capfd, told, card, warnings):
    monkeypatch.setenv(WITHOUT_GPU, told)
    monkeypatch.setattr(hardware, "has_card", lambda: card)
    assert {hardware.choose_hardware().device.type for _ in range(2)} == {"cpu"}
    assert capfd.readouterr().err.count("Warning: torch finds no GPU") == warnings


@pytest.mark.parametrize(
    ("built", "capability", "runs"),
    [
        ("sm_75 sm_80 sm_90 compute_120", (7, 0), False),
        ("sm_70 sm_90", (12, 0), False),
        ("sm_86", (8, 0), False),
        ("sm_100a", (10, 3), False),
        ("sm_80 sm_86", (8, 9), True),
        ("sm_90a", (9, 0), True),
        ("sm_70 compute_90", (12, 0), True),
    ],
)
def test_a_gpu_is_refused_if_torch_has_no_kernels_for_it(monkeypatch, built, capability, runs):
    card = {
        "is_available": True,
        "is_bf16_supported": False,
        "get_arch_list": built.split(),
        "get_device_capability": capability,
        "get_device_name": "card",
    }
    for name, answer in card.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer, **_: answer)
    if runs:
        assert hardware.choose_hardware().device.type == "cuda"
    else:
        with pytest.raises(UserError, match=f"no kernels .* built for {built.split()[0]}"):
            hardware.choose_hardware()


@pytest.mark.parametrize(
    ("option", "params", "told"),
    [
        ("--slurm", "{}", "refuse"),
        ("--slurm", "allow_cpu: true", "warn"),
        ("--slurm", "slurm: {use_gpus: false}", ""),
        ("--devices=0", "{}", "refuse"),
        ("--jobs=1", "{}", ""),
    ],
)
def test_only_a_stage_that_is_given_a_gpu_insists_on_it(project, monkeypatch, option, params, told):
    monkeypatch.setattr(resources, "probe_gpus", lambda: resources.GpuProbe(1))
    monkeypatch.setattr(session, "check_slurm", lambda _: None)
    monkeypatch.setattr(session, "SlurmExecutor", lambda _: LocalExecutor())
    make(project, a=training(project, "a", first=NOTE), light=stage("light", first=NOTE))
    (project / "params.yaml").write_text(params)
    assert run(option) == 0
    seen = {path.stem: path.read_text().strip() for path in project.glob("*.told")}
    assert seen == {"a": told, "light": ""}


@pytest.mark.parametrize(
    ("card", "params", "status"), [(True, "{}", 2), (True, "allow_cpu: true", 0), (False, "{}", 0)]
)
def test_devices_refuse_a_card_that_torch_cannot_use_and_warn_where_there_is_none(
    project, monkeypatch, capfd, card, params, status
):
    monkeypatch.setattr(resources, "probe_gpus", lambda: resources.GpuProbe(0, "The cause.", card))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    make(project, a=training(project, "a", first=f'test -z "${WITHOUT_GPU}"'))
    (project / "params.yaml").write_text(params)
    assert run("--devices=1,0") == status
    said = capfd.readouterr().err
    assert "The cause." in said and ("every stage trains on the CPU" in said) == (status == 0)
    assert trace(project) == ([] if status else ["a"])


def test_the_gpu_probe_in_another_process_agrees_with_this_one():
    found = resources.probe_gpus()
    assert (found.cause, found.has_card) == (hardware.why_no_gpu(), hardware.has_card())
    assert bool(found.usable) == torch.cuda.is_available()


def test_slurm_needs_scontrol_to_requeue(tmp_path, monkeypatch):
    for command in ("sbatch", "srun", "squeue", "scancel"):
        (tmp_path / command).touch(0o755)
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    with pytest.raises(UserError, match="needs scontrol"):
        check_slurm(SlurmSettings())
