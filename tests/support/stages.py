"""Stages on tiny models, ways to cut them short, and what must be the same afterwards."""

import os
import signal
from pathlib import Path

from promptrig.files import file_hash, read_json, remove, write_text
from promptrig.fingerprint import fingerprint
from promptrig.plan.code import stage_code
from promptrig.schema import Job, Stage, TrainArgs
from promptrig.stages import launch
from promptrig.training.step import TrainStep
from support.engine import prepare, spec_of

# The last sources are too long, and are counted as cut.
PAIRS = [(f"text {i * 7919} " + "and on " * (i // 4), f"{i * i} is it") for i in range(17)]
RECEIPT = Path("results/test/receipts/toy/train@toy.json")
LONG = {"epochs": 3, "batch_size": 4, "learning_rate": 0.05, "backbone_dropout": True}
STEPS = 15


def planned(*specs, pairs=PAIRS, keep_weights=True):
    """A stage's file, in the working directory's project."""
    data = prepare(Path("results/test/data/toy"), pairs, pairs[:5], pairs[:7])
    parent = Path("results/test/runs")
    jobs = [Job(spec=spec, data=data, parent=parent, keep_weights=keep_weights) for spec in specs]
    args = TrainArgs(jobs=jobs, receipt=RECEIPT)
    stage = Stage(uses=stage_code(args), code=fingerprint(stage_code(args)), args=args)
    write_text(Path("stage.json"), stage.to_json())
    return [job.out for job in jobs]


def long_spec(kind="bart", method="prompt_decoder", **settings):
    return spec_of(kind, method, **LONG | settings)


def run_stage():
    return launch.run(["train", "stage.json"])


def at_step(monkeypatch, number, action):
    """Do this in the middle of the attempt's `number`th step. Returns the list of steps taken."""
    update, taken = TrainStep.__call__, []

    def watched(self, batch, *more):
        taken.append(batch)
        if len(taken) == number:
            action()
        return update(self, batch, *more)

    monkeypatch.setattr(TrainStep, "__call__", watched)
    return taken


def signalled(number):
    return lambda: os.kill(os.getpid(), number)


def result(out):
    """Every byte of a run, but for its timings and its memory."""
    record = read_json(out / "run.json")
    del record["training"]["seconds"], record["prediction"]["seconds"]
    del record["checksums"]["run.json"]
    for key in ("started", "finished", "seconds", "peak_memory_mb"):
        del record["provenance"][key]
    return {path.name: file_hash(path) for path in out.iterdir()} | {"run.json": record}


def checkpoints():
    return sorted(Path(".promptrig/checkpoints").glob("*/checkpoint-*/*"))


def left_behind():
    state = [*Path(".promptrig").glob("checkpoints/*"), *Path(".promptrig").glob("locks/*")]
    return state + list(Path().rglob("*.partial"))


def uninterrupted(out):
    """The stage's result when nothing happens to it. Its outputs are then deleted, as DVC would."""
    assert run_stage() == 0
    expected = result(out)
    delete_outputs()
    return expected


def delete_outputs():
    for folder in ("runs", "receipts"):
        remove(Path("results/test", folder))


def stop_at(monkeypatch, step, number=signal.SIGTERM):
    with monkeypatch.context() as patch:
        at_step(patch, step, signalled(number))
        assert run_stage() == 128 + number


def steps_to_finish(monkeypatch):
    with monkeypatch.context() as patch:
        taken = at_step(patch, 0, None)
        assert run_stage() == 0
    return len(taken)


def raising(error):
    def action(*_):
        raise error

    return action
