"""The tables' own sums, held against the paper's."""

from itertools import product
from pathlib import Path

import pytest

from promptrig.config.catalogue import DOMAINS
from promptrig.config.run_specs import RunSpec
from promptrig.report.comparison import gain
from promptrig.report.inputs import Inputs
from promptrig.report.published import published
from promptrig.report.spc_analysis import epochs_to_stabilise
from promptrig.report.spc_transfer import across_domains
from promptrig.runs.folder import RunFolder

BASE = {"paper": "spc", "profile": "paper", "family": "any", "backbone": "any", "task": "qrecc"}


def run(rouge2, rouge_l=0.0, method="any", **settings):
    config = RunSpec(**BASE | settings, method=method).model_dump()
    scores = {"rouge2": float(rouge2), "rougeL": float(rouge_l)}
    return RunFolder(Path(), {"config": config, "metrics": scores, "baseline": scores})


@pytest.mark.parametrize("target", ["spc_table2", "spc_table3"])
def test_the_paper_s_scores_give_the_paper_s_gains(target):
    paper = published(target)
    gains = {key: float(value) for key, value in paper.items() if key[1].startswith("gain_")}
    assert len(gains) == 10
    for (method, column), expected in gains.items():
        metric = column.removeprefix("gain_")
        ours, twin = (run(paper[row, metric]) for row in (method, method.removeprefix("spc_")))
        assert gain([ours], [twin], "rouge2").value == pytest.approx(expected, abs=0.07)


def test_gain_is_over_shared_seeds_and_empty_over_nothing():
    assert gain([run(30), run(90, seed=1)], [run(20)], "rouge2").value == 50
    assert gain([run(30)], [run(0)], "rouge2").value is None


def test_table_4_marks_the_best_and_the_diagonal():
    paper, runs = published("spc_table4"), []
    methods = ("finetune", "prefix_dec_vocab", "spc_prompt_vocab")
    for source, method, target in product(DOMAINS, methods, DOMAINS):
        moved = {} if source == target else {"kind": "transfer", "source_task": source, "shots": 16}
        scores = (paper[f"{source}/{method}", f"{target}/{key}"] for key in ("rouge2", "rougeL"))
        runs.append(run(*scores, method=method, task=target, **moved))
    rows = across_domains(Inputs("spc_table4", "paper", runs)).grids[0].rows
    assert all(row[2::2] == row[3::2] for row in rows[:15])
    from_sport = [[part for entry in row[2::2] for part in entry] for row in rows[:3]]
    bold = [[part.text for part in row if part.bold] for row in from_sport]
    assert bold[:2] == [["23.89", "37.83"], ["12.73", "28.03"]]
    assert len(bold[2]) == 6
    assert [part.text for part in from_sport[1] if part.underline] == ["18.83", "33.10"]


def test_stable_is_the_first_validation_within_one_percent_of_the_best():
    losses = [1.0, 3.0, 2.03, 2.01, 2.0, 2.5]
    history = [
        {"step": 10 * epoch, "epoch": epoch, "validation_cross_entropy": loss}
        for epoch, loss in enumerate(losses)
    ]
    assert epochs_to_stabilise(history) == 3
