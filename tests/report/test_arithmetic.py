"""The tables' own sums, held against the paper's."""

from itertools import product

import pytest
from scipy import stats

from promptrig.data.datasets.domains import DOMAINS
from promptrig.errors import UserError
from promptrig.evaluation.intervals import GRADED, measure, relative_gain
from promptrig.evaluation.metrics import Score
from promptrig.report.figures import ablation
from promptrig.report.spc import across_domains, epochs_to_stabilise, methods_table
from promptrig.studies import published
from support.studies import Study


@pytest.mark.parametrize("target", ["spc_table2", "spc_table3"])
def test_the_paper_s_scores_give_the_paper_s_gains(target):
    paper = {key: float(value) for key, value in published(target).items()}
    gains = {key: value for key, value in paper.items() if key[1].startswith("gain_")}
    assert len(gains) == 10
    for (method, column), expected in gains.items():
        values = [paper[row, column[5:]] for row in (method, method.removeprefix("spc_"))]
        pair = (measure([Score(each, [each] * 2)], [0], "", [0, 1], GRADED) for each in values)
        assert relative_gain(*pair).value == pytest.approx(expected, abs=0.07)


def test_gain_is_over_shared_seeds_and_empty_over_nothing(tmp_path):
    study = Study(tmp_path, 100).add("lora", range(20)).add("finetune", [])
    study.add("spc_lora", range(30)).add("spc_lora", range(90), seed=1).add("spc_finetune", [1])
    cells = methods_table(study.inputs("spc_table2")).cells
    assert cells["spc_lora", "rouge2"].value == 60
    assert cells["spc_lora", "gain_rouge2"].value == pytest.approx(50)
    assert cells["spc_finetune", "gain_rouge2"].value is None


def test_a_conversation_counts_once_however_many_turns_it_has(tmp_path):
    study = Study(tmp_path, 200, group_size=10).add("finetune", range(100))
    cells = methods_table(study.inputs("spc_table2")).cells
    expected = stats.ttest_1samp([100] * 10 + [0] * 10, 0).confidence_interval()
    cell = cells["finetune", "rouge2"]
    assert (cell.low, cell.high) == pytest.approx(expected)
    assert cells["copy_question", "rouge2"].value == 25


def test_a_baseline_is_never_taken_from_other_data(tmp_path):
    study = Study(tmp_path, 20).add("finetune", range(10))
    Study(tmp_path, 21)
    with pytest.raises(UserError, match="was tested on has changed"):
        methods_table(study.inputs("spc_table2"))


def test_figure_2_draws_methods_that_have_no_twin(tmp_path):
    results = Study(tmp_path, 20).add("finetune", range(10)).write("spc_figure2", ablation)
    assert "| Finetune | 50.00 (" in (results / "tables/spc_figure2.md").read_text()


def test_table_4_marks_the_best_and_the_diagonal(tmp_path):
    study, methods = Study(tmp_path, 10), ("finetune", "prefix_dec_vocab", "spc_prompt_vocab")
    for source, method, target in product(DOMAINS, methods, DOMAINS):
        moved = {} if source == target else {"kind": "transfer", "source_task": source, "shots": 16}
        right = 9 if (method, target) == ("prefix_dec_vocab", "politics") else methods.index(method)
        study.add(method, range(right), task=target, **moved)
    from_sport = across_domains(study.inputs("spc_table4")).grids[0].rows[:3]
    ours, paper = ([row[start::2] for row in from_sport] for start in (2, 3))
    bold = [[[each.text for each in row if each.bold] for row in side] for side in (ours, paper)]
    assert bold[0] == [[], ["90.00"], ["20.00"] * 4]
    assert bold[1] == [["23.89"], ["12.73"], ["14.04", "15.03", "20.53"]]
    assert [each.text for each in ours[1] + paper[1] if each.underline] == ["10.00", "18.83"]


def test_stable_is_the_first_validation_within_one_percent_of_the_best():
    losses = [1.0, 3.0, 2.03, 2.01, 2.0, 2.5]
    history = [
        {"step": 10 * epoch, "epoch": epoch, "validation_cross_entropy": loss}
        for epoch, loss in enumerate(losses)
    ]
    assert epochs_to_stabilise(history) == 3
