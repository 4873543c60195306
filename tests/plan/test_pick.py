from pathlib import Path

import pytest

from promptrig.errors import UserError
from promptrig.plan.pick import rank
from promptrig.runs.folder import RunFolder
from promptrig.specs import RunSpec

BASE = {"paper": "spc", "profile": "small", "task": "qrecc", "family": "lora", "backbone": "b"}


def run(validation, data="same", started=1, method="lora", **settings):
    config = RunSpec(**BASE, method=method, **settings).model_dump()
    record = {
        "key": repr([config, data]),
        "config": config,
        "validation": {"rouge2": validation},
        "metrics": {"rouge2": 100 - validation},
        "provenance": {"data_hash": data, "code_hash": "c", "started": started},
    }
    return RunFolder(Path(), record)


def test_the_mean_validation_score_decides_among_comparable_runs():
    runs = [
        run(90, learning_rate=0.1),
        run(10, learning_rate=0.1, seed=1),
        run(60, learning_rate=0.2),
        run(99, learning_rate=0.3, data="older", started=0),
        run(99, learning_rate=0.4, method="spc_lora"),
    ]
    ranked = [
        (each.settings, each.score, each.seeds) for each in rank(runs, "small", "qrecc", "lora")
    ]
    assert ranked == [({"learning_rate": 0.2}, 60, 1), ({"learning_rate": 0.1}, 50, 2)]


@pytest.mark.parametrize("runs", [[], [run(1), run(2, seed=1)]])
def test_without_a_choice_there_is_no_winner(runs):
    with pytest.raises(UserError, match="Run a grid first"):
        rank(runs, "small", "qrecc", "lora")
