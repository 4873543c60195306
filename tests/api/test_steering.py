"""A prompt or prefix in a caller's own loop, against the engine that runs use."""

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from promptrig import SPCLoss, UserError, add_prefix, add_prompt
from promptrig.specs import Decoding
from support.engine import DEVICES, KINDS, assert_close, backbone, batch_of, build, inputs_of
from support.tiny import PAD

ADD = {"prompt": add_prompt, "prefix": add_prefix}


def load(kind, **options):
    return AutoModelForSeq2SeqLM.from_pretrained(backbone(kind), **options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["prompt_encoder", "prompt_both", "prefix_decoder"])
@pytest.mark.parametrize("kind", KINDS)
def test_losses_and_tokens_are_a_runs(kind, method, device):
    loaded, (family, position) = build(kind, method, spc=True), method.split("_")
    engine, (sources, targets) = loaded.model.to(device), batch_of(loaded)
    model = ADD[family](load(kind).to(device), 5, position)
    model.method.load_state_dict(engine.method.state_dict())
    prompts = [5 * (family == "prompt"), 5 * (method == "prompt_both")]
    spc = SPCLoss(32, 32, 16, *prompts).to(device)
    spc.load_state_dict(engine.spc.state_dict())

    output, expected = model(**inputs_of(sources, targets, device)), engine(sources, targets)
    assert_close(output.loss, expected.cross_entropy / sum(map(len, targets)))
    assert_close(spc(*output.spc_inputs), expected.auxiliary / len(targets))
    tokens = model.generate(**inputs_of(sources, device=device), num_beams=2, max_new_tokens=6)
    found = engine.search(sources, Decoding(num_beams=2, max_new_tokens=6))
    assert loaded.tokenizer.decode(tokens.tolist()) == loaded.tokenizer.decode(found)


@pytest.mark.parametrize(("kind", "side"), [("bart", "decoder"), ("t5", "encoder")])
def test_only_the_prompt_is_trainable_and_it_sits_where_the_paper_has_it(kind, side):
    model = add_prompt(load(kind), 7)
    trainable = {name: w.shape for name, w in model.named_parameters() if w.requires_grad}
    assert trainable == {f"engine.method.prompts.{side}": (7, 32)}


def test_generation_has_no_dropout_and_leaves_the_mode_as_it_was():
    model, ids = add_prompt(load("t5")).train(), torch.tensor([[9, 8, 7, 2]])
    assert model.generate(ids, max_new_tokens=8).equal(model.generate(ids, max_new_tokens=8))
    assert model(ids, labels=ids).loss != model(ids, labels=ids).loss


def test_padding_may_be_on_either_side():
    model, labels = add_prompt(load("bart")), torch.tensor([[0, 9, 2]])
    left, right = torch.tensor([[PAD, 0, 9, 2]]), torch.tensor([[0, 9, 2, PAD]])
    assert model(left, labels=labels).loss == model(right, right != PAD, labels=labels).loss


@pytest.mark.parametrize("family", ADD)
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_in_bf16_trains_and_generates(kind, family):
    ids = torch.tensor([[0, 9, 8, 7, 2]])
    losses = []
    for dtype in (torch.float32, torch.bfloat16):
        torch.manual_seed(0)
        model = ADD[family](load(kind, dtype=dtype), 3)
        losses.append(model(ids, labels=ids).loss)
    losses[1].backward()
    assert_close(*losses, 0.03)
    assert all(weight.grad.any() for weight in model.method.parameters())
    assert model.generate(ids, max_new_tokens=3).shape == (1, 4)


def test_mistakes_are_named():
    ids = torch.full((1, 1020), 9)
    model, gpt2 = add_prompt(load("bart"), 5, "both"), backbone("gpt2")
    mistakes = {
        "no encoder": lambda: add_prompt(AutoModelForCausalLM.from_pretrained(gpt2), 5, "encoder"),
        "AutoModelForSeq2SeqLM": lambda: add_prompt(AutoModel.from_pretrained(backbone("t5"))),
        "fp16": lambda: add_prefix(load("t5", dtype=torch.float16)),
        "prompt_length": lambda: add_prompt(load("t5"), 0),
        "prompt_position": lambda: add_prefix(load("t5"), position="left"),
        "room for 1019": lambda: model.generate(ids),
        "1024 positions": lambda: model(ids[:, :4], labels=ids),
        "labels must": lambda: model(ids[:, :4], labels=torch.full((1, 3), -100)),
        "num_beams": lambda: model.generate(ids[:, :4], num_beams=0),
        "built for 3": lambda: SPCLoss(32, 3, 3)(*model(ids[:, :4], labels=ids[:, :4]).spc_inputs),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(UserError, match=cause):
            mistake()
