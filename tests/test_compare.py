import math

import pytest
from scipy import stats

from promptrig.cli.main import main
from promptrig.compare import compare
from promptrig.errors import UserError
from promptrig.evaluation.health import DIVERGED
from promptrig.files import write_json
from support.studies import Study


@pytest.fixture
def study(project):
    write_json(project / "params.yaml", {"profile": "small", "seeds": [0, 1, 2]})
    return Study(project / "results/small", examples=400)


def test_two_runs_give_the_paired_t_interval(study, capsys):
    a, b = set(range(240)), set(range(40, 260))
    study.add("lora", a).add("finetune", b, seed=7)
    with pytest.raises(SystemExit):
        main(["compare", *(str(run.path) for run in study.runs)])
    header, line, _ = (each.split("\t") for each in capsys.readouterr().out.splitlines())
    assert header[:6] == ["metric", "a", "b", "difference", "low", "high"]
    scores = [[100 * (n in right) for n in range(400)] for right in (a, b)]
    expected = (60, 55, 5, *stats.ttest_rel(*scores).confidence_interval())
    assert line[0] == "rouge2"
    assert list(map(float, line[1:6])) == pytest.approx(expected, abs=0.06)


def test_two_methods_use_the_seeds_that_both_have_and_params_lists(study):
    for seed in (0, 1, 2, 9):
        study.add("lora", range(200 + 40 * seed), seed=seed)
    for seed in (0, 1, 9):
        study.add("spc_lora", range(100), seed=seed)
    line = compare("spc_lora", "lora")[0]
    assert (line.a, line.b, line.difference, line.seeds) == (25, 55, -30, 2)
    assert math.isfinite(line.low) and line.low < -30 < line.high


def test_different_test_sets_are_refused(study, project):
    other = Study(project / "other", examples=399).add("lora", range(9))
    with pytest.raises(UserError, match="have different test sets"):
        compare(str(study.add("lora", range(9)).runs[0].path), str(other.runs[0].path))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("lora", "finetune"), "runs of both lora and finetune"),
        (("lora", "lroa"), "There is no method or baseline lroa. Did you mean lora?"),
        (("one", "other"), "one is no run folder"),
        (("lora", "finetune", None, "lora"), "--method selects"),
    ],
)
def test_what_cannot_be_found_is_named(study, names, message):
    with pytest.raises(UserError, match=message):
        compare(*names)


@pytest.mark.parametrize("name", ["baseline", "copy", "copy_question"])
def test_the_baseline_is_a_side(study, project, name):
    for seed in range(3):
        study.add("lora", range(240), seed=seed)
    line, reverse = compare("lora", name)[0], compare(name, "lora")[0]
    assert (line.a, line.b, line.difference, line.method) == (60, 25, 35, f"lora - {name}")
    assert (reverse.low, reverse.high) == pytest.approx((-line.high, -line.low))


@pytest.mark.parametrize("setting", [{"learning_rate": 0.5}, {"backbone": "other"}])
def test_seeds_with_other_settings_are_not_averaged(study, setting):
    study.add("lora", range(400), **setting).add("lora", range(150), seed=1)
    with pytest.raises(UserError, match=f"differ in {next(iter(setting))}"):
        compare("lora", "baseline")


def test_a_failed_seed_counts_and_leaves_no_interval(study, capsys):
    study.add("lora", range(400)).add("lora", (), seed=1)
    write_json(
        study.runs[1].path / "run.json",
        study.runs[1].record.model_dump(mode="json") | {"warnings": [DIVERGED]},
    )
    with pytest.raises(SystemExit):
        main(["compare", "lora", "baseline"])
    line = capsys.readouterr().out.splitlines()[1].split("\t")
    assert line[1:6] == ["50.00", "25.00", "25.00", "", ""]
