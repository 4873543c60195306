"""The search's candidates, budget and choice, on a known validation curve."""

import math

import pytest

from promptrig.record import RunRecord
from promptrig.search import Search, run_search, training_steps
from promptrig.specs import Range, RunSpec, SearchSpec

NAMES = {"paper": "own", "profile": "own", "task": "toy", "backbone": "none", "family": "prompt"}
RATES = {"learning_rate": Range(low=1e-3, high=1e-1)}
START, SEED = 10, 7
# A run that gets stuck at this cross-entropy is stopped.
GUESSING = 6.9


def parabola(best):
    return lambda spec: 1 + math.log10(spec.learning_rate / best) ** 2 / 4


def search(
    loss=None, trials=5, space=RATES, steps=60, widens=True, score=None, methods=("prompt",)
):
    """A loss of None diverges. Returns the first method's search, and each spec that it trained."""
    trained, loss = [], loss or parabola(1e-2)

    def train(spec):
        trained.append(spec)
        history = [{"step": 0, "validation_cross_entropy": START}, {"step": 1}]
        record = RunRecord(key=spec.name, config=spec, provenance={})
        if (value := loss(spec)) is None:
            record.error = "The loss is not finite."
            return record, history[:1]
        if not spec.loss_only:
            record.validation = {"rouge2": score(spec) if score else 90 / value}
        record.training.validation_cross_entropy = value
        record.training.unbeaten_cross_entropy = value if value == GUESSING else None
        return record, history

    asked = SearchSpec(trials=trials, space=space, widens=widens)
    own, *twin = (RunSpec(**NAMES, method=each, batch_size=1, seed=SEED) for each in methods)
    return run_search(own, asked, steps, train, [(each, asked) for each in twin]), trained


def rates(found):
    return sorted(trial.learning_rate for trial in found.trials)


def test_it_finds_the_best_of_evenly_spaced_learning_rates():
    found, _ = search()
    assert rates(found) == [1e-3, 3.2e-3, 1e-2, 3.2e-2, 1e-1]
    assert found.chosen == {"learning_rate": 1e-2} and not list(found.warnings())
    assert [trial.status for trial in found.trials].count("stopped early") == 3


@pytest.mark.parametrize(("steps", "first"), [(50, 50), (100, 100), (300, 100), (2000, 500)])
def test_trials_are_long_and_only_finalists_generate(steps, first):
    _, trained = search(steps=steps)
    rounds = [(training_steps(spec, steps), spec.seed, bool(spec.loss_only)) for spec in trained]
    assert rounds == [(first, SEED, True)] * 5 + [(steps, SEED + 1, False)] * 2


@pytest.mark.parametrize("trials", [1, 3, 5])
@pytest.mark.parametrize("best", [1e-4, 1.0])
def test_the_range_widens_to_a_best_that_is_100_times_off(best, trials):
    found, _ = search(parabola(best), trials)
    assert found.chosen == {"learning_rate": best} and not list(found.warnings())
    assert min(rates(found)) <= best / 10 and max(rates(found)) >= best * 10


def test_a_finalist_that_was_stopped_for_guessing_cannot_win_on_its_score():
    def loss(spec):
        return 6 if spec.learning_rate == 0.1 else GUESSING

    found, _ = search(loss, widens=False, score=lambda spec: 81 if loss(spec) == GUESSING else 79)
    assert found.chosen == {"learning_rate": 0.1}
    found, _ = search(lambda _: GUESSING, widens=False)
    assert "Every trial" in next(found.warnings())


def test_one_worse_neighbour_does_not_end_the_widening():
    losses = {0.032: 1.53, 0.1: 1.63, 0.32: 1.43, 1.0: 1.55}
    found, _ = search(lambda spec: losses.get(spec.learning_rate, 2))
    assert found.chosen == {"learning_rate": 0.32}


def test_it_goes_down_until_a_trial_does_not_diverge():
    found, _ = search(lambda spec: None if spec.learning_rate > 2e-5 else parabola(1e-5)(spec))
    assert found.chosen == {"learning_rate": 1e-5} and max(rates(found)) == 0.1


def test_a_method_and_its_spc_version_widen_together():
    def loss(spec):
        return parabola(1e-4 if spec.method == "prompt" else 0.32)(spec)

    pair = ("prompt", "spc_prompt")
    (plain, asked), (spc, again) = (search(loss, methods=each) for each in (pair, pair[::-1]))
    assert [t.settings for t in plain.trials] == [t.settings for t in spc.trials]
    assert (plain.winner.learning_rate, spc.winner.learning_rate) == (1e-4, 0.32)
    assert {each for each in asked if each.loss_only} == {each for each in again if each.loss_only}


@pytest.mark.parametrize(("best", "edge"), [(1e-4, "lowest"), (1, "highest")])
def test_a_stated_range_stays_and_a_winner_at_its_edge_is_named(best, edge):
    found, _ = search(parabola(best), widens=False)
    (warning,) = found.warnings()
    assert len(found.trials) == 5 and f"is the {edge} that was tried" in warning


@pytest.mark.parametrize(("lead", "chosen"), [(0.9, 0.0032), (1.1, 0.01)])
def test_a_tie_goes_to_the_lower_learning_rate(lead, chosen):
    found, _ = search(parabola(7e-3), score=lambda spec: 60 + lead * (spec.learning_rate == 0.01))
    assert found.chosen == {"learning_rate": chosen}


@pytest.mark.parametrize(
    ("losses", "steps", "chosen"),
    [
        ((0.87, 0.47), 60, 0.01),
        ((0.47, 0.87), 60, 0.01),
        ((0.87, 0.85), 60, 0.032),
        ((0.87, 0.47), 600, 0.032),
    ],
)
def test_a_lead_does_not_save_a_setting_that_is_far_worse_with_one_seed(losses, steps, chosen):
    by_rate = {0.01: (0.56, 0.49), 0.032: losses}
    found, _ = search(
        lambda spec: by_rate.get(spec.learning_rate, (5, 5))[spec.seed - SEED],
        steps=steps,
        score=lambda spec: {0.01: 66.7, 0.032: 70}[spec.learning_rate],
    )
    assert found.chosen == {"learning_rate": chosen}


def test_a_setting_that_fails_with_another_seed_loses(tmp_path):
    def loss(spec):
        return None if (spec.learning_rate, spec.seed) == (0.01, SEED + 1) else parabola(7e-3)(spec)

    found, _ = search(loss)
    assert (found.trials[2].status, found.trials[2].score) == ("failed", None)
    assert found.chosen == {"learning_rate": 0.0032}
    (tmp_path / "stored").write_text(found.model_dump_json(exclude_none=True))
    assert Search.open(tmp_path / "stored").chosen == found.chosen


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
    tried = [trial.settings for trial in search(trials=4, space=space)[0].trials]
    assert len({(each["prompt_length"], each["scheduler"]) for each in tried}) == 4


@pytest.mark.parametrize("loss", [lambda _: None, lambda spec: START + spec.learning_rate])
def test_it_says_when_every_trial_failed(loss):
    found, _ = search(loss)
    assert "Every trial of toy-prompt failed" in next(found.warnings())
    assert found.chosen == {"learning_rate": min(rates(found))} == {"learning_rate": 1e-7}


def test_when_both_finalists_diverge_in_a_whole_run_the_next_takes_their_place():
    def loss(spec):
        return None if spec.learning_rate > 0.002 and not spec.step_share else parabola(5e-3)(spec)

    assert search(loss, steps=1500)[0].chosen == {"learning_rate": 0.001}


def test_a_short_list_is_tried_once():
    _, trained = search(space={"learning_rate": [0.001, 0.01]}, widens=False)
    assert sorted(spec.learning_rate for spec in trained) == [0.001, 0.001, 0.01, 0.01]
