"""Whole runs: what they record, and that one leaves nothing to the next."""

import gc
import sys
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from promptrig import load_run
from promptrig.errors import UserError
from promptrig.runs import model
from promptrig.runs.runner import Runner
from promptrig.tasks.text import TextTask
from support.engine import (
    KINDS,
    NEEDS_GPU,
    SOURCES,
    TARGETS,
    TUNED,
    assert_close,
    backbone,
    prepare,
    run,
    spec_of,
)

PAIRS = list(zip(SOURCES, TARGETS, strict=True))


@pytest.fixture
def data(tmp_path):
    return prepare(tmp_path / "data", PAIRS, PAIRS[:2])


def test_the_weights_are_as_readable_as_the_rest(data, tmp_path):
    run(spec_of("bart", "prompt_both"), data, tmp_path / "run")
    assert len({path.stat().st_mode for path in (tmp_path / "run").iterdir()}) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_does_not_depend_on_the_runs_before_it(kind, data, tmp_path):
    def outcome():
        spec = spec_of(kind, "prompt_decoder", spc=True, backbone_dropout=True, epochs=2)
        done = run(spec, data, tmp_path / "run", cache=tmp_path / "cache")
        return load_file(done.path / "weights.safetensors"), done.history(), done.predictions()

    first = outcome()
    for method, precision in (("finetune", "fp32"), ("lora", "bf16"), ("prefix_decoder", "bf16")):
        spec = spec_of(kind, method, precision=precision, learning_rate=0.1, seed=3)
        run(spec, data, tmp_path / "other", cache=tmp_path / "cache")
    second = outcome()
    assert_close(first[0], second[0], 0)
    assert first[1:] == second[1:]


@pytest.mark.parametrize("method", ["finetune", "prefix_decoder"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_run_frees_its_backbone_at_once(kind, method, data, tmp_path, monkeypatch):
    load, weights = model.load_backbone, []

    def watched(checkpoint, **options):
        model = load(checkpoint, **options)
        weights.extend(map(weakref.ref, model.parameters()))
        return model

    # The first run's lazy imports keep frames, and the models in them, until a collection.
    run(spec_of(kind, method), data, tmp_path / "run")
    monkeypatch.setattr(model, "load_backbone", watched)
    runner = Runner(TextTask(data, spec_of(kind, method)), "code")
    gc.disable()
    try:
        runner.run(tmp_path / "run")
        assert weights and all(weight() is None for weight in weights)
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")
def test_peak_memory_is_the_runs_own(data, tmp_path):
    def peak():
        done = run(spec_of("t5", "untuned"), data, tmp_path / "run")
        return done.record.provenance.peak_memory_mb

    before = peak()
    # Small blocks, a few of which stay in use, as after training: malloc keeps all their memory.
    blocks = [np.ones(2**16, np.uint8) for _ in range(5000)]
    blocks = blocks[::100]
    assert peak() < before + 150


def test_a_run_on_another_backbone_is_no_start(data, tmp_path):
    source = run(spec_of("bart", "prompt_decoder"), data, tmp_path / "source")
    other = spec_of("bart", "prompt_decoder", backbone=str(backbone("bart", scale_embedding=True)))
    with pytest.raises(UserError, match="another model"):
        run(other, data, tmp_path / "run", source)


def test_an_output_length_that_cannot_fit_is_refused_before_training(data, tmp_path):
    runner = Runner(TextTask(data, spec_of("bart", "prompt_decoder", max_new_tokens=1020)), "")
    with pytest.raises(UserError, match="1024 positions"):
        runner.run(tmp_path / "run")
    assert not runner.history


def test_a_users_run_in_bf16_saves_the_predictions_that_fp32_gives(tmp_path):
    pairs = [(f"text {i * 7919}", "a b") for i in range(40)]
    spec = spec_of("t5", "prompt_decoder", precision="bf16")
    done = run(spec, prepare(tmp_path / "data", pairs), tmp_path / "run")
    assert done.record.provenance.precision == "bf16"
    outputs = load_run(done.path).generate([source for source, _ in pairs])
    assert [row["prediction"] for row in done.predictions()] == outputs


@NEEDS_GPU
@pytest.mark.parametrize("method", TUNED)
@pytest.mark.parametrize("kind", KINDS)
def test_a_run_trained_on_a_gpu_gives_the_same_text_on_a_cpu(kind, method, data, tmp_path):
    spec = spec_of(kind, method, spc=True, precision="auto", num_beams=2, metric="accuracy")
    done = run(spec, data, tmp_path / "r")
    assert done.record.provenance.device == torch.cuda.get_device_name()
    outputs = load_run(done.path, "cpu").generate(SOURCES)
    assert [row["prediction"] for row in done.predictions()] == outputs
