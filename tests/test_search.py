"""The search's candidates, budget and choice, on a known validation curve."""

import math

import pytest

from promptrig.search import Search, run_search
from promptrig.specs import Range, RunSpec, SearchSpec

NAMES = {"paper": "own", "profile": "own", "task": "toy", "backbone": "none", "family": "prompt"}
RATES = {"learning_rate": Range(low=1e-4, high=1e-1)}
START = 10


def search(best=1e-2, trials=4, space=RATES, diverges_above=1, method="prompt", **settings):
    """The loss is a parabola around `best`. Returns the search, and each spec that it trained."""
    trained = []

    def train(spec):
        trained.append(spec)
        loss = 1 + math.log10(spec.learning_rate / best) ** 2 / 4
        history = [{"step": 0, "validation_cross_entropy": START}, {"step": 80 * spec.step_share}]
        record = {"key": spec.name, "config": spec.model_dump()}
        if spec.learning_rate > diverges_above:
            return record, history[:1], "The loss is not finite."
        record |= {
            "training": {"validation_cross_entropy": loss},
            "validation": {"rouge2": 90 / loss},
        }
        return record, history, None

    spec = RunSpec(**NAMES, method=method, **settings)
    return run_search(spec, SearchSpec(trials=trials, space=space), train), trained


def test_it_finds_the_best_of_evenly_spaced_learning_rates():
    found, _ = search()
    assert [trial.settings["learning_rate"] for trial in found.trials] == [1e-4, 1e-3, 1e-2, 1e-1]
    assert found.chosen == {"learning_rate": 1e-2}
    assert [trial.status for trial in found.trials].count("stopped early") == 2
    assert not list(found.warnings())


@pytest.mark.parametrize(("trials", "runs"), [(1, 3 / 8), (2, 6 / 8), (6, 12 / 8), (8, 17 / 8)])
@pytest.mark.parametrize("best", [1e-4, 3e-3, 1e-1])
def test_the_budget_does_not_depend_on_the_results(best, trials, runs):
    found, trained = search(best, trials)
    assert len(found.trials) == trials
    assert sum(spec.step_share for spec in trained) == runs


def test_spc_s_own_settings_shift_no_other_candidate():
    space = RATES | {"weight_decay": Range(low=0.0, high=0.1), "warmup": [0.0, 0.1]}
    of_spc = {"spc_weight": Range(low=0.01, high=1.0), "spc_learning_rate": [0.1, 0.2]}
    plain, with_spc = (search(trials=6, space=each)[0].trials for each in (space, space | of_spc))
    for one, other in zip(plain, with_spc, strict=True):
        assert one.settings.items() < other.settings.items()
        assert 0.01 <= other.settings["spc_weight"] <= 1
    assert len({trial.settings["weight_decay"] for trial in plain}) > 3


def test_two_lists_meet_in_every_pair():
    space = RATES | {"prompt_length": [5, 20], "scheduler": ["none", "linear"]}
    tried = [trial.settings for trial in search(space=space)[0].trials]
    assert len({(each["prompt_length"], each["scheduler"]) for each in tried}) == 4


@pytest.mark.parametrize(("best", "edge"), [(1e-5, "lowest"), (1, "highest")])
def test_a_winner_at_an_edge_is_named(best, edge):
    (warning,) = search(best)[0].warnings()
    assert f"is the {edge} that was tried" in warning


def test_a_diverged_trial_is_kept_and_never_chosen(tmp_path):
    found, _ = search(best=1e-1, diverges_above=0.05)
    assert (found.trials[-1].status, found.trials[-1].score) == ("failed", None)
    assert found.chosen == {"learning_rate": 1e-2}
    (tmp_path / "stored").write_text(found.model_dump_json(exclude_none=True))
    assert Search.open(tmp_path / "stored").chosen == found.chosen


@pytest.mark.parametrize("settings", [{"diverges_above": 0}, {"best": 1e-12}])
def test_it_says_when_every_trial_failed(settings):
    found, _ = search(**settings)
    assert "Every trial of toy-prompt failed" in next(found.warnings())
    assert found.chosen == {"learning_rate": 1e-4}
