"""Programs that were written for release 0.1.0 still run, and read the files that they saved."""

import pytest

from release import usage

STEERED = ("bart_prompt", "t5_prompt", "bart_prefix")
# Another processor may take fp32 sums in another order.
TOLERANCE = 1e-4


@pytest.mark.parametrize("kind", STEERED)
def test_a_saved_state_dict_gives_the_same_losses_and_text(files, expected, kind):
    found = usage.use_saved_weights(kind, expected["texts"], files / "weights")
    assert found == expected["steered"][kind] | {
        name: pytest.approx(expected["steered"][kind][name], rel=TOLERANCE)
        for name in ("loss", "spc")
    }


@pytest.mark.parametrize("kind", STEERED)
def test_a_loop_of_one_s_own_trains(files, expected, kind, tmp_path):
    losses = usage.train_in_own_loop(kind, expected["texts"], tmp_path)
    assert losses[-1] < losses[0]


def test_the_spc_loss_on_a_plain_model_is_the_same(files, expected):
    term = usage.spc_on_a_plain_model(expected["texts"], files / "weights")
    assert term == pytest.approx(expected["spc_on_a_plain_model"], rel=TOLERANCE)


def test_analogies_are_mined_solved_and_read_as_before(files, expected):
    assert usage.symbolic_analogies(files / "analogy_sets") == expected["analogy"]["symbolic"]


def test_an_added_method_s_run_opens_with_its_plug_in(files, expected, tmp_path):
    (tmp_path / "norms.py").write_text(usage.NORMS_PLUGIN)
    printed = usage.command("predict", "norms", "texts.txt", "--plugins", tmp_path)
    assert printed.splitlines() == expected["added_method"]
