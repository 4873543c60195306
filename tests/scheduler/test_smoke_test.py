"""The preflight's check that a backbone generates text after a few steps."""

import pytest
import torch
from transformers import BartForConditionalGeneration

from promptrig.errors import UserError
from promptrig.models.packed.model import PackedModel
from promptrig.scheduler import probe
from promptrig.scheduler.probe import check_generation, one_for_each_backbone
from support.engine import spec_of
from support.tiny import END, START, save_tiny


@pytest.fixture(scope="module")
def mute(tmp_path_factory):
    """A BART that ends every text at once, whatever it is taught."""
    folder = save_tiny("bart", tmp_path_factory.mktemp("mute"))
    model = BartForConditionalGeneration.from_pretrained(folder)
    with torch.no_grad():
        model.final_logits_bias[0, END] = 100
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("kind", "method", "settings"),
    [
        ("bart", "finetune", {"num_beams": 4}),
        ("bart", "finetune", {"learning_rate": 0.01}),
        ("bart", "prefix_decoder", {}),
        ("t5", "lora", {"learning_rate": 0.01}),
        ("t5", "prompt_encoder", {"max_target_length": 3, "max_new_tokens": 1, "spc": True}),
        ("gpt2", "causal", {}),
    ],
)
def test_a_random_model_raises_no_alarm(kind, method, settings):
    assert f"after 40 steps of {method}" in check_generation(spec_of(kind, method, **settings))


def test_the_preflight_fails_on_a_backbone_that_only_a_minimum_length_makes_write(mute, capfd):
    spec = spec_of("bart", "finetune", backbone=mute, min_new_tokens=5)
    assert probe.main([spec.model_dump_json()]) == 2
    assert f"{mute} does not generate text: 8 of 8 outputs are empty" in capfd.readouterr().err


def test_a_prompt_that_has_learnt_nothing_yet_is_only_a_warning(mute, capfd):
    assert "too few to judge" in check_generation(spec_of("bart", "prompt_decoder", backbone=mute))
    assert capfd.readouterr().err.startswith("Warning: ")


def test_a_model_that_has_learnt_the_sentences_must_write_most_of_them(monkeypatch):
    def stuck(_model, sources, _decoding):
        return [[START] * 9 if n % 2 else source.tolist() for n, source in enumerate(sources)]

    monkeypatch.setattr(PackedModel, "search", stuck)
    # A tiny model that spells each letter cannot learn as much in so few steps as a real one.
    monkeypatch.setattr("promptrig.scheduler.probe.FITTED_LOSS", 4)
    with pytest.raises(UserError, match="4 of 8 outputs are empty"):
        check_generation(spec_of("bart", "finetune", learning_rate=0.01))


def test_each_backbone_is_tried_with_the_run_that_changes_it_most():
    bart = [spec_of("bart", method) for method in ("lora", "finetune", "prompt_both")]
    t5 = [spec_of("t5", "prompt_encoder"), spec_of("t5", "untuned", epochs=0)]
    assert set(one_for_each_backbone([*bart, *t5])) == {bart[1], t5[0]}
