"""Running out of memory or of disk loses no training."""

import shutil
import time
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from promptrig.models.packed.model import PackedModel
from promptrig.runs.folder import RunFolder
from support.engine import assert_close
from support.stages import (
    STEPS,
    at_step,
    delete_outputs,
    long_spec,
    planned,
    raising,
    run_stage,
    steps_to_finish,
    stop_at,
)

pytestmark = pytest.mark.usefixtures("every_step")


def fits(monkeypatch, name, most):
    """The model's method runs out of memory on more examples than that."""
    real = getattr(PackedModel, name)

    def limited(model, sources, *more):
        if len(sources) > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(model, sources, *more)

    monkeypatch.setattr(PackedModel, name, limited)


def test_batches_shrink_until_they_fit_and_the_result_stays(monkeypatch):
    (out,) = planned(long_spec(method="lora", backbone_dropout=False, learning_rate=0.001))
    assert run_stage() == 0
    weights, predictions = load_file(out / "weights.safetensors"), RunFolder.open(out).predictions()
    delete_outputs()
    for name in ("forward", "search"):
        fits(monkeypatch, name, 1)
    assert run_stage() == 0
    assert_close(load_file(out / "weights.safetensors"), weights, 1e-3)
    assert RunFolder.open(out).predictions() == predictions


@pytest.mark.parametrize("advised", [{"micro_batch_size": 1}, {"gradient_checkpointing": True}])
def test_the_advice_for_training_resumes_it(monkeypatch, advised):
    planned(long_spec())
    with monkeypatch.context() as patch:
        at_step(patch, 9, raising(MemoryError()))
        assert run_stage() == 2
    planned(long_spec(**advised))
    assert steps_to_finish(monkeypatch) == STEPS - 8


@pytest.mark.parametrize("advised", [{"num_beams": 1}, {"max_new_tokens": 4}])
def test_the_advice_for_generating_trains_nothing_again(monkeypatch, advised):
    planned(long_spec(num_beams=2))
    with monkeypatch.context() as patch:
        fits(patch, "search", 0)
        assert run_stage() == 2
    (out,) = planned(long_spec(**{"num_beams": 2} | advised))
    assert steps_to_finish(monkeypatch) == 0
    assert advised.items() <= RunFolder.open(out).spec.model_dump().items()


def test_a_disk_without_room_for_the_weights_is_found_before_training(monkeypatch, capsys):
    planned(long_spec(method="finetune"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    taken = at_step(monkeypatch, 0, None)
    assert run_stage() == 2 and not taken and "MB free" in capsys.readouterr().err


def test_working_time_has_every_attempt_and_no_wait(monkeypatch):
    (out,) = planned(long_spec())
    clock = SimpleNamespace(ahead=0)
    for real in (time.time, time.monotonic):
        monkeypatch.setattr(time, real.__name__, lambda real=real: real() + clock.ahead)
    with monkeypatch.context() as patch:
        at_step(patch, 2, lambda: setattr(clock, "ahead", 1000))
        stop_at(patch, 5)
    clock.ahead += 50_000
    assert run_stage() == 0
    assert 1000 < RunFolder.open(out).record.seconds < 2000
