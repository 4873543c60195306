from itertools import product
from pathlib import Path

import pytest

from promptrig.errors import UserError
from promptrig.plan.pick import Candidate, keep_winner, rank
from promptrig.record import RunRecord
from promptrig.runs.folder import RunFolder
from promptrig.specs import RunSpec

BASE = {"paper": "spc", "profile": "small", "task": "qrecc", "family": "lora", "backbone": "b"}


def run(validation, data="same", started=1, method="lora", **settings):
    config = RunSpec(**BASE | settings, method=method).model_dump()
    record = {
        "key": repr([config, data]),
        "config": config,
        "validation": {"rouge2": validation},
        "metrics": {"rouge2": 100 - validation},
        "provenance": {"data_hash": data, "code_hash": "c", "started": started},
    }
    return RunFolder(Path(), RunRecord(**record))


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


def test_a_tie_is_told_and_a_clear_winner_is_not(capsys):
    runs = [run(0, learning_rate=0.1, started=2), run(0, learning_rate=0.2)]
    assert rank(runs, "small", "qrecc", "lora")[0].settings == {"learning_rate": 0.2}
    assert "2 settings tie at a validation score of 0.00" in capsys.readouterr().err
    rank([*runs, run(1, learning_rate=0.3)], "small", "qrecc", "lora")
    assert not capsys.readouterr().err


WINNER = "overrides:\n  qrecc:\n    lora:\n      learning_rate: 0.2\n"
LATER = "\n# The sizes.\ndata_overrides: {}\n"
XSUM = "  # Summaries are long.\n  xsum:\n    all: {epochs: 1}\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("overrides: {}\n", WINNER),
        ("overrides: null\n", WINNER),
        (WINNER.replace("0.2", "0.1"), WINNER),
        (
            WINNER.replace("learning_rate: 0.2", "epochs: 3") + XSUM,
            WINNER.replace("learning_rate", "epochs: 3\n      learning_rate") + XSUM,
        ),
    ],
)
def test_writing_the_winner_leaves_each_comment_above_its_key(before, after, tmp_path):
    (path := tmp_path / "params.yaml").write_text(f"# By task.\n{before}{LATER}")
    keep_winner(path, "qrecc", "lora", Candidate({"learning_rate": 0.2}, 60, 1))
    assert path.read_text() == f"# By task.\n{after}{LATER}"


def test_an_axis_is_no_setting_and_a_peft_config_is_one():
    runs = [
        run(
            rank + rows,
            method="dora",
            family="peft",
            peft={"r": rank},
            backbone=model,
            cell=f"{model}/{rows}",
            train_rows=rows,
        )
        for rank, model, rows in product((2, 8), "ab", (50, 5))
    ]
    with pytest.raises(UserError, match="Name one of its rows: dora/a/50, dora/b/50"):
        rank(runs, "small", "qrecc", "dora")
    found = [(each.settings, each.score) for each in rank(runs, "small", "qrecc", "dora/b")]
    assert found == [({"peft": {"r": 8}}, 58), ({"peft": {"r": 2}}, 52)]
