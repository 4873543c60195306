"""What only a GPU can show, and that the command which shows it needs no more than a bare node."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import T5Config

from benchmarks.speed.backbones import T5_XL, random_backbone
from promptrig.errors import UserError
from promptrig.models.hardware import Hardware, choose_hardware, tune_process
from promptrig.runs.model import attach_method
from promptrig.training.encoder_cache import EncoderCache
from promptrig.training.step import TrainStep
from support.checkout import ROOT
from support.engine import KINDS, NEEDS_GPU, assert_close, batch_of, build, spec_of

ABSENT = ("dvc", "mlflow", "datasets", "benepar", "rouge_score", "nltk", "hypothesis", "submitit")
ON_A_BARE_NODE = f"""
import sys, pytest
sys.modules.update(dict.fromkeys({ABSENT}))
import benchmarks.speed.measuring, benchmarks.speed.summary
options = "-q --co --disable-plugin-autoload -m gpu"
options += " tests/models tests/methods tests/training tests/runs/test_runner.py"
sys.exit(pytest.main(options.split()))
"""


@pytest.mark.slow
def test_the_gpu_tests_and_the_benchmark_load_on_a_bare_node():
    command = [sys.executable, "-c", ON_A_BARE_NODE]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "test_a_step_never_waits_for_the_device" in done.stdout


def test_tf32_is_refused_without_a_card_that_has_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="tf32 needs"):
        choose_hardware("tf32")


@NEEDS_GPU
def test_tf32_is_used_only_when_asked_for():
    if not choose_hardware().bf16:
        pytest.skip("needs an Ampere or later GPU")
    matrix, errors = torch.randn(512, 512, device="cuda"), []
    for precision in ("tf32", "fp32"):
        tune_process(choose_hardware(precision))
        errors.append((matrix @ matrix - matrix.double() @ matrix.double()).abs().max())
    assert errors[0] > 10 * errors[1]


@NEEDS_GPU
@pytest.mark.parametrize("dropout", [False, True])
@pytest.mark.parametrize("method", ["finetune", "prompt_both", "prefix_decoder"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_never_waits_for_the_device(kind, method, dropout):
    loaded = build(kind, method, spc=True, backbone_dropout=dropout)
    model, batch = loaded.model.put_on(choose_hardware()), batch_of(loaded)
    model.backbone_dropout = dropout
    EncoderCache(model, "", None).prepare_training(batch[0], loaded.spec)
    update = TrainStep(model, loaded.spec, 2)
    update(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        measures = update(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(value.isfinite() for value in measures.values())


@NEEDS_GPU
@pytest.mark.parametrize("kind", [*KINDS, "llama"])
def test_gradient_checkpointing_keeps_both_terms_gradients(kind):
    measured = []
    for checkpointing in (False, True):
        loaded = build(kind, "prompt_decoder" if kind == "llama" else "prompt_both", spc=True)
        model = loaded.model.put_on(choose_hardware("fp32"))
        model.backbone_dropout, model.gradient_checkpointing = False, checkpointing
        measured.append(TrainStep(model, loaded.spec, 2)(batch_of(loaded), compare_terms=True))
    assert "gradient_cosine" in measured[0]
    assert_close(*({name: value.item() for name, value in each.items()} for each in measured), 1e-4)


@NEEDS_GPU
def test_a_read_by_the_host_and_a_mix_of_devices_are_noticed():
    there = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for read in (there.sum().item, there.cpu):
            with pytest.raises(RuntimeError, match="synchronizing"):
                read()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@NEEDS_GPU
@pytest.mark.parametrize("order", [("cpu", "cuda"), ("cuda", "cpu")], ids="-".join)
def test_one_process_trains_on_both_kinds_of_device(order):
    measured = []
    for device in order:
        loaded = build("bart", "prompt_both")
        model = loaded.model.put_on(Hardware(torch.device(device), bf16=False))
        model.backbone_dropout = False
        update = TrainStep(model, loaded.spec, 2)
        logged = [update(batch_of(loaded)) for _ in range(2)][-1]
        measures = torch.stack(list(logged.values()))
        assert {tensor.device.type for tensor in (measures, *model.parameters())} == {device}
        measured.append(measures.cpu())
    assert_close(*measured, 1e-3)


@NEEDS_GPU
def test_a_run_turns_cudnn_attention_off():
    torch.backends.cuda.enable_cudnn_sdp(True)
    tune_process(choose_hardware())
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@NEEDS_GPU
@pytest.mark.parametrize("kind", KINDS)
def test_training_fetches_no_kernel_whatever_the_environment_says(kind, monkeypatch):
    monkeypatch.setenv("USE_HUB_KERNELS", "1")
    loaded = build(kind, "finetune")
    model = loaded.model.put_on(choose_hardware()).train()
    assert model(*batch_of(loaded)).cross_entropy.isfinite()
    assert not getattr(model.backbone, "use_kernels", False)


@NEEDS_GPU
@pytest.mark.slow
def test_t5_xl_trains_at_the_papers_lengths_on_one_card():
    if torch.cuda.get_device_properties(0).total_memory < 30 * 2**30:
        pytest.skip("needs a GPU with 32 GB or more")
    spec = spec_of("t5", "prompt_encoder", spc=True, prompt_length=120, max_source_length=256)
    model = attach_method(random_backbone(T5Config(**T5_XL)), spec).put_on(choose_hardware())
    model.gradient_checkpointing = True
    torch.cuda.reset_peak_memory_stats()
    batch = tuple([np.arange(2, 2 + length, dtype=np.int32)] * 16 for length in (256, 2))
    assert TrainStep(model, spec, 1)(batch)["cross_entropy"].isfinite()
    # The frozen weights take 11 GB in fp32, and this leaves room for the rest on a 24 GB card.
    assert torch.cuda.max_memory_allocated() < 20 * 2**30
