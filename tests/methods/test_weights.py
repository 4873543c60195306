"""Which weights a method trains, how they start, and which lengths fit."""

import pytest
import torch
from pydantic import ValidationError

from promptrig.errors import UserError
from promptrig.models.hardware import Hardware
from promptrig.specs import Decoding
from support.engine import DEVICES, KINDS, TUNED, assert_close, batch_of, build, spec_of

LONG = "0123456789" * 110


def total(losses):
    return losses.cross_entropy + losses.auxiliary


@pytest.mark.parametrize("method", TUNED)
@pytest.mark.parametrize("kind", KINDS)
def test_every_trainable_slice_gets_a_gradient(kind, method):
    loaded = build(kind, method, spc=True, max_source_length=12, max_target_length=8)
    model, losses = loaded.model, loaded.model(*batch_of(loaded))
    heads = {name for name in model.trained_weights() if name.startswith("spc.")}
    # Cross-entropy alone must reach the method's weights: the SPC term could hide an unused one.
    for loss, names in (
        (losses.cross_entropy, model.trained_weights().keys() - heads),
        (losses.auxiliary, heads),
    ):
        weights = [model.get_parameter(name) for name in names]
        gradients = torch.autograd.grad(loss, weights, retain_graph=True)
        assert names
        for name, gradient in zip(names, gradients, strict=True):
            # A backbone has rows that no batch reaches, such as those of unseen tokens.
            rows = 1 if method == "finetune" and name not in heads else len(gradient)
            assert gradient.reshape(rows, -1).any(1).all(), name


@pytest.mark.parametrize("method", ["prompt_decoder", "prompt_encoder", "prefix_decoder", "lora"])
def test_the_spc_term_reaches_the_methods_weights(method):
    loaded = build("bart", method, spc=True)
    loaded.model(*batch_of(loaded)).auxiliary.backward()
    for name, weight in loaded.model.trained_weights().items():
        assert weight.grad.any(), name


def test_chosen_layers_alone_are_tuned():
    model = build("bart", "finetune", tuned_layers=("none", "top_two")).model
    layers = {".".join(name.split(".")[2:5]) for name in model.trained_weights()}
    assert layers == {"decoder.layers.1", "decoder.layers.2"}


def test_prompts_start_from_the_first_tokens_or_at_their_scale():
    model = build("bart", "prompt_decoder", prompt_start="vocab").model
    table = model.backbone.get_input_embeddings().weight
    assert torch.equal(model.method()[1].prompt, table[:5])
    noise = build("bart", "prompt_decoder", prompt_length=200).model.method()[1].prompt
    assert noise.std().item() == pytest.approx(table.std().item(), rel=0.03)


@pytest.mark.parametrize("method", ["prompt_both", "prefix_both", "lora", "finetune"])
@pytest.mark.parametrize("kind", KINDS)
def test_gradient_checkpointing_changes_nothing_even_with_dropout(kind, method):
    loaded = build(kind, method, spc=True)
    model, results = loaded.model.train(), []
    for model.gradient_checkpointing in (False, True):
        torch.manual_seed(0)
        loss = total(model(*batch_of(loaded)))
        results.append([loss, *torch.autograd.grad(loss, list(model.trained_weights().values()))])
    assert_close(*results, 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["prompt_both", "prefix_both", "lora", "finetune"])
@pytest.mark.parametrize("kind", KINDS)
def test_bf16_is_near_fp32(kind, method, device):
    loaded = build(kind, method, spc=True)
    model, batch, losses, gradients = loaded.model, batch_of(loaded), [], []
    for bf16 in (False, True):
        losses.append(total(model.put_on(Hardware(torch.device(device), bf16))(*batch)))
        parts = torch.autograd.grad(losses[-1], list(model.trained_weights().values()))
        gradients.append(torch.cat([part.flatten() for part in parts]))
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.005
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99
    assert {weight.dtype for weight in model.trained_weights().values()} == {torch.float32}
    frozen = torch.float32 if method == "finetune" else torch.bfloat16
    assert model.backbone.lm_head.weight.dtype == frozen
    found = model.search(batch[0], Decoding(num_beams=2, max_new_tokens=4, min_new_tokens=4))
    assert set(map(len, found)) == {5 - len(model.network.start_tokens)}


def test_fp16_is_refused():
    with pytest.raises(ValidationError, match="precision"):
        spec_of("t5", "finetune", precision="fp16")


@torch.no_grad()
@pytest.mark.parametrize(("method", "longest"), [("prompt_both", 1019), ("prefix_both", 1024)])
def test_text_may_fill_all_of_barts_positions(method, longest):
    loaded = build("bart", method, spc=True, max_source_length=2000, max_target_length=1019)
    sources, targets = batch_of(loaded, [LONG], [LONG])
    assert (len(sources[0]), len(targets[0])) == (longest, 1019)
    assert total(loaded.model(sources, targets)).isfinite()


@pytest.mark.parametrize("method", ["prompt_decoder", "prefix_decoder"])
def test_a_target_length_that_cannot_fit_is_refused(method):
    with pytest.raises(UserError, match="1024 positions"):
        build("bart", method, max_target_length=1020)
    with pytest.raises(UserError, match="1024 positions"):
        build("bart", method).generate(["a"], Decoding(max_new_tokens=1020))


@pytest.mark.parametrize(
    ("kind", "method", "settings", "cause"),
    [
        ("bart", "prompt_encoder", {"prompt_length": 1022}, "no room"),
        ("t5", "prompt_encoder", {"prompt_length": 999, "prompt_start": "vocab"}, "exceeds the"),
        ("bart", "finetune", {"max_target_length": 2}, "max_target_length"),
        ("gpt2", "causal", {"max_target_length": 1022}, "1024 positions"),
    ],
)
def test_what_cannot_work_is_refused(kind, method, settings, cause):
    with pytest.raises(UserError, match=cause):
        build(kind, method, **settings)


def test_gpt2_leaves_a_source_the_positions_that_its_target_does_not_need():
    loaded = build("gpt2", "causal", max_source_length=1020, max_target_length=16)
    assert loaded.model.max_source_length == 1024 - 16
    assert "truncated at 1008 tokens, not 1020" in loaded.notes()[0]


def test_gpt2_does_not_generate_past_its_positions():
    with pytest.raises(UserError, match="1024 positions"):
        build("gpt2", "causal").generate(["a"], Decoding(max_new_tokens=1024))
