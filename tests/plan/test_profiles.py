"""What `day` and `paper` plan, at the official sizes of the data."""

import pytest

from benchmarks.paper_cost import costs
from promptrig.schema import planned_jobs
from promptrig.search import expected_trials
from support.checkout import ROOT


@pytest.fixture
def planned(plan):
    return lambda profile: plan(profile=profile, allow_cpu=True, search={"trials": None})


def test_day_has_every_table_on_the_papers_backbones_with_searches(planned):
    day, paper = planned("day"), planned("paper")
    assert day.stages.keys() == paper.stages.keys()
    backbones = {job.spec.search_name: job.spec.backbone for job in paper.jobs}
    assert backbones == {job.spec.search_name: job.spec.backbone for job in day.jobs}
    assert all(job.chosen or job.search for job in day.jobs if job.spec.epochs)


def test_day_fits_a_day_by_the_estimate(project):
    groups = costs("day", ROOT / "tests/support/default_params.yaml")
    hours = sum(seconds for runs in groups.values() for _, seconds in runs) / 3600
    assert len(groups["qrecc"]) == 3 * 12 + 1 and 6 < hours < 24


@pytest.mark.parametrize(
    ("stage", "rows", "used"),
    [
        ("search_paraphrase@mrpc-small-prompt_vocab", 408, 400),
        ("search_domain@technology-finetune", 191, 191),
        ("search@xsum-finetune", 11_332, 1_134),
    ],
)
def test_no_search_of_paper_chooses_on_a_handful_of_rows(planned, stage, rows, used):
    (job,) = planned_jobs(planned("paper").stages[stage])
    trials = expected_trials(job.spec, job.search, 1000)
    assert {trial.validation_rows(rows) for trial in trials} == {used}
