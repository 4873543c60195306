"""A stage that is cut short and started again ends with the bytes of one that was not."""

import os
import random
import re
import signal
import sys
from functools import partial
from itertools import cycle
from pathlib import Path

import pytest
import torch

from promptrig import files, stopping
from promptrig.files import read_json
from promptrig.runs import resume, runner, workdir
from promptrig.runs.folder import RunFolder
from promptrig.tasks.text import TextTask
from promptrig.training import checkpointing as stored
from promptrig.training import loop
from promptrig.training import step as train_step
from promptrig.training.batches import TokenizedExamples
from support import forks
from support.engine import prepare
from support.stages import (
    PAIRS,
    RECEIPT,
    STEPS,
    at_step,
    checkpoints,
    delete_outputs,
    left_behind,
    long_spec,
    planned,
    raising,
    result,
    run_stage,
    signalled,
    steps_to_finish,
    stop_at,
    uninterrupted,
)

pytestmark = pytest.mark.usefixtures("stage_project")

TRACED = {each.__name__ for each in (loop, train_step, resume, stored, files, runner, workdir)}
# The functions that take a step and that write a file, with about the lines that follow in each.
PARTS = (("_step", 40), ("staged", 50))


def killed(step, function, lines):
    """The stage, killed so many lines into that step's call of the function, or the run's last."""
    left = iter(range(lines, -1, -1))
    reached = counting = False

    def trace(frame, event, _):
        nonlocal reached, counting
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module not in TRACED:
            return None
        if (module, name) == (loop.__name__, "_step"):
            reached |= frame.f_locals["step"].number >= step
        reached |= name == "_write"
        counting |= reached and name == function
        if counting and event == "line" and not next(left):
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    return run_stage()


@pytest.mark.slow
@forks.NEEDS_FORK
@pytest.mark.parametrize(("kind", "method"), [("bart", "finetune"), ("t5", "prefix_both")])
def test_killed_at_ten_seeded_moments_it_ends_bit_for_bit(kind, method, every_step):
    (out,) = planned(long_spec(kind, method, spc=True, learning_rate=0.003))
    expected, draw = uninterrupted(out), random.Random(kind)
    steps = [*sorted(draw.sample(range(1, STEPS + 1), 10)), STEPS + 1]
    kept, in_mid_write = set(), 0
    for step, (function, lines) in zip(steps, cycle(reversed(PARTS))):
        delete_outputs()
        attempt = partial(killed, step, function, draw.randrange(lines))
        assert forks.finish(attempt) == -signal.SIGKILL
        assert not RECEIPT.exists()
        kept |= set(checkpoints())
        in_mid_write += any(Path(".promptrig").rglob("*.partial"))
    assert len(kept) >= 10 and in_mid_write
    delete_outputs()
    assert forks.finish(run_stage) == 0
    assert re.search(f"resuming after step {STEPS}|earlier attempt", forks.LOG.read_text())
    assert result(out) == expected
    assert not left_behind()


@pytest.mark.parametrize(
    ("number", "step", "settings"),
    [
        (signal.SIGTERM, 7, {"spc": True, "warmup": 0.6}),
        (signal.SIGINT, 5, {"kind": "t5", "method": "lora", "micro_batch_size": 3}),
        (signal.SIGUSR2, STEPS, {"backbone_dropout": False}),
    ],
)
def test_a_signal_loses_no_step(number, step, settings, monkeypatch, capsys):
    # So that a stop finds losses that no point of the curve holds yet.
    monkeypatch.setattr(loop, "CURVE_POINTS", 4)
    (out,) = planned(long_spec(**settings))
    expected = uninterrupted(out)
    capsys.readouterr()
    stop_at(monkeypatch, step, number)
    (message,) = (line for line in capsys.readouterr().err.splitlines() if "adapts" not in line)
    assert f"{number.name} after step {step}." in message and not out.exists()
    assert steps_to_finish(monkeypatch) == STEPS - step
    assert result(out) == expected
    assert not left_behind()


def test_the_best_weights_and_the_patience_outlast_a_stop(monkeypatch):
    (out,) = planned(long_spec(epochs=6, patience=2))

    def score(*losses):
        script = iter(losses)
        monkeypatch.setattr(loop, "cross_entropy", lambda *_: next(script))

    score(9, 5, 6, 7)
    expected = uninterrupted(out)
    assert expected["run.json"]["training"].items() >= {("best_step", 5), ("steps", 15)}
    score(9, 5, 6, 7)
    stop_at(monkeypatch, 12)
    assert steps_to_finish(monkeypatch) == 3
    assert result(out) == expected


def test_a_stop_does_not_wait_for_a_validation_to_end(monkeypatch):
    (out,) = planned(long_spec(micro_batch_size=1))
    expected, batch, scored = uninterrupted(out), TokenizedExamples.batch, []

    def counted(self, indices, epoch):
        if len(self) < len(PAIRS):
            scored.extend(indices)
            if len(scored) == 7:
                signalled(signal.SIGTERM)()
        return batch(self, indices, epoch)

    with monkeypatch.context() as patch:
        patch.setattr(TokenizedExamples, "batch", counted)
        assert run_stage() == 143 and len(scored) == 7
    assert steps_to_finish(monkeypatch) == STEPS - 5
    assert result(out) == expected


def test_texts_that_are_cut_batch_by_batch_are_counted_once(monkeypatch):
    class Streamed:
        def __init__(self, tokenizer):
            self.tokenizer = tokenizer

        def __len__(self):
            return len(PAIRS)

        def batch(self, indices, epoch):
            sources, targets = zip(*(PAIRS[i] for i in indices), strict=True)
            return self.tokenizer.sources(sources, "" if epoch else "t"), self.tokenizer.targets(
                targets
            )

    monkeypatch.setattr(TextTask, "training_examples", lambda _, tokenizer: Streamed(tokenizer))
    (out,) = planned(long_spec())
    stop_at(monkeypatch, 7)
    assert run_stage() == 0
    too_long = sum(len(source) > 30 for source, _ in PAIRS)
    assert read_json(out / "run.json")["data"]["truncated"] == {"t sources": too_long}


@pytest.mark.parametrize(("echo_seconds", "saved"), [(3600, 1), (-1, 0)])
def test_only_a_second_ctrl_c_skips_the_checkpoint(echo_seconds, saved, monkeypatch):
    monkeypatch.setattr(stopping, "ECHO_SECONDS", echo_seconds)
    planned(long_spec())
    at_step(monkeypatch, 2, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert run_stage() == 130 and len(checkpoints()) == saved


def test_checkpoints_come_by_elapsed_time_and_the_last_two_stay(monkeypatch):
    planned(long_spec())
    taken, save, saved = (
        at_step(monkeypatch, STEPS, raising(KeyboardInterrupt)),
        stored.save_file,
        [],
    )
    monkeypatch.setattr(stored, "save_file", lambda *a: (saved.append(len(taken)), save(*a)))
    # A step takes 150 seconds on this clock.
    clock = type("Clock", (), {"monotonic": lambda: 150.0 * len(taken)})
    monkeypatch.setattr(resume, "time", clock)
    assert run_stage() == 130
    assert saved == [4, 8, 12] and len(checkpoints()) == 2


def test_a_short_run_writes_no_checkpoint(monkeypatch):
    monkeypatch.setattr(resume, "SHORT_SECONDS", 600)
    monkeypatch.setattr(stored, "save_file", raising(AssertionError))
    monkeypatch.setattr(os, "fsync", raising(AssertionError))
    planned(long_spec(epochs=1))
    assert run_stage() == 0


def test_a_checkpoint_reaches_the_disk_before_it_gets_its_name(monkeypatch):
    synced = []
    monkeypatch.setattr("promptrig.files.sync", synced.append)
    planned(long_spec())
    stop_at(monkeypatch, 1)
    (file,) = checkpoints()
    content, draft, folder = synced
    assert (content, draft.suffix) == (draft / file.name, ".partial")
    assert folder == file.resolve().parent.parent


def test_a_long_training_outlasts_a_fault_in_its_test(monkeypatch):
    (out,) = planned(long_spec())
    expected = uninterrupted(out)
    monkeypatch.setattr(resume, "SHORT_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr("promptrig.runs.model.generate", raising(KeyboardInterrupt))
        assert run_stage() == 130
    assert steps_to_finish(monkeypatch) == 0
    assert result(out) == expected


@pytest.mark.parametrize("change", ["settings", "data", "code"])
def test_another_run_s_checkpoint_is_never_used_and_stays(change, monkeypatch):
    planned(long_spec(epochs=1))
    stop_at(monkeypatch, 3)
    if change == "code":
        for module in ("promptrig.fingerprint", "promptrig.stages.jobs", "support.stages"):
            monkeypatch.setattr(f"{module}.fingerprint", lambda _: "edited")
    planned(long_spec(epochs=1, learning_rate=0.01 if change == "settings" else 0.05))
    if change == "data":
        prepare(Path("results/test/data/toy"), PAIRS[::-1], PAIRS[:5], PAIRS[:7])
    assert steps_to_finish(monkeypatch) == 5
    assert len(checkpoints()) == 1


def test_going_on_with_other_threads_is_said_and_recorded(monkeypatch, capsys):
    (out,) = planned(long_spec(epochs=1))
    stop_at(monkeypatch, 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    assert steps_to_finish(monkeypatch) == 2
    note = RunFolder.open(out).record.notes[-1]
    assert "step 3 with threads 64 (was 1)" in note and note in capsys.readouterr().err


@pytest.mark.parametrize(("damaged", "steps"), [(False, 3), (True, 8)])
def test_a_stage_does_not_redo_its_finished_runs(damaged, steps, monkeypatch):
    first, second = planned(long_spec(epochs=1), long_spec(epochs=1, seed=1))
    stop_at(monkeypatch, 7)
    expected = result(first)
    if damaged:
        (first / "predictions.jsonl").write_text("")
    delete_outputs()
    assert steps_to_finish(monkeypatch) == steps
    assert result(first) == expected
    assert list(read_json(RECEIPT)) == [first.name, second.name]
    assert not left_behind()


def test_a_finished_run_is_redone_if_its_weights_are_wanted_now(monkeypatch):
    specs = long_spec(epochs=1), long_spec(epochs=1, seed=1)
    planned(*specs, keep_weights=False)
    stop_at(monkeypatch, 7)
    first, _ = planned(*specs)
    assert run_stage() == 0 and (first / "weights.safetensors").exists()
