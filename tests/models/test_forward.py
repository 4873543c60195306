"""Our packed forward pass and the SPC loss, against transformers, PEFT and the paper."""

import peft
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from support.engine import DEVICES, KINDS, TUNED, assert_close, backbone, batch_of, build, inputs_of


def plain(loaded):
    return AutoModelForSeq2SeqLM.from_pretrained(loaded.spec.backbone)


def assert_same_logits(model, oracle, batch):
    inputs = inputs_of(*batch, device=model.device)
    expected = oracle.to(model.device).eval()(**inputs)
    assert_close(model.teacher_force(*batch)[0], expected.logits[inputs["labels"] >= 0])
    assert_close(model(*batch).cross_entropy / sum(map(len, batch[1])), expected.loss)


def run_alone(oracle, model, source, target):
    """One example through transformers, with any prompts joined to the inputs' embeddings."""
    inputs = inputs_of([source], [target])
    shifted = oracle.prepare_decoder_input_ids_from_labels(inputs["labels"])
    embeddings = []
    for steering, tokens in zip(model.method(), (inputs["input_ids"], shifted), strict=True):
        lead = [] if steering.prompt is None else [steering.prompt[None]]
        embeddings.append(torch.cat([*lead, oracle.get_input_embeddings()(tokens)], 1))
    return oracle(
        inputs_embeds=embeddings[0], decoder_inputs_embeds=embeddings[1], output_hidden_states=True
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("bart", {}),
        ("bart", {"scale_embedding": True}),
        ("t5", {}),
        ("t5", {"tie_word_embeddings": True, "feed_forward_proj": "relu"}),
    ],
)
def test_backbone_gives_transformers_logits(kind, config, device):
    loaded = build(kind, "untuned", backbone=str(backbone(kind, **config)))
    assert_same_logits(loaded.model.to(device), plain(loaded), batch_of(loaded))


@pytest.mark.parametrize("kind", KINDS)
def test_fine_tuning_gives_transformers_gradients(kind):
    loaded = build(kind, "finetune")
    batch, oracle = batch_of(loaded), plain(loaded)
    (loaded.model(*batch).cross_entropy / sum(map(len, batch[1]))).backward()
    oracle(**inputs_of(*batch)).loss.backward()
    ours = {name: weight.grad for name, weight in loaded.model.backbone.named_parameters()}
    assert_close(ours, {name: weight.grad for name, weight in oracle.named_parameters()})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_encoder_prompt_gives_pefts_logits(kind, device):
    loaded = build(kind, "prompt_encoder")
    config = peft.PromptTuningConfig(
        task_type="SEQ_2_SEQ_LM", num_virtual_tokens=5, num_transformer_submodules=1
    )
    oracle = peft.get_peft_model(plain(loaded), config)
    oracle.prompt_encoder.default.embedding.weight.data = loaded.model.method()[0].prompt.data
    assert_same_logits(loaded.model.to(device), oracle, batch_of(loaded))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "layers", "heads", "size"), [("bart", 3, 4, 8), ("t5", 2, 3, 16)])
def test_decoder_prefix_gives_pefts_logits(kind, layers, heads, size, device):
    loaded = build(kind, "prefix_decoder")
    # PEFT gives layer i the block 2i, modulo the layers that it is told of.
    config = peft.PrefixTuningConfig(
        task_type="SEQ_2_SEQ_LM",
        num_virtual_tokens=5,
        num_layers=2 * layers,
        num_attention_heads=heads,
        token_dim=heads * size,
    )
    oracle = peft.get_peft_model(plain(loaded), config)
    network = loaded.model.method.networks["decoder"]
    blocks = network.output(torch.tanh(network.hidden(network.table))).view(5, layers, -1)
    table = oracle.prompt_encoder.default.embedding.weight.data
    table.view(5, 2 * layers, -1)[:, ::2] = blocks.data
    assert_same_logits(loaded.model.to(device), oracle, batch_of(loaded))


@pytest.mark.parametrize("method", ["prompt_decoder", "prompt_both"])
@pytest.mark.parametrize("kind", KINDS)
def test_decoder_prompt_gives_the_logits_of_joined_embeddings(kind, method):
    loaded = build(kind, method)
    model, oracle, batch = loaded.model, plain(loaded), batch_of(loaded)
    expected = [run_alone(oracle, model, *pair).logits[0, 5:] for pair in zip(*batch, strict=True)]
    assert_close(model.teacher_force(*batch)[0], torch.cat(expected))


@pytest.mark.parametrize("method", ["finetune", "prompt_decoder", "prompt_encoder", "prompt_both"])
@pytest.mark.parametrize("kind", KINDS)
def test_spc_loss_is_equation_7(kind, method):
    # Texts that are cut to the longest lengths have no padding, of which the paper says nothing.
    loaded = build(kind, method, spc=True, max_source_length=7, max_target_length=5)
    batch = batch_of(loaded, ["one source", "and another"], ["its target", "the other"])
    model, oracle, heads = loaded.model, plain(loaded), loaded.model.spc
    norms = []
    for pair in zip(*batch, strict=True):
        outputs = run_alone(oracle, model, *pair)
        e_x, e_y = outputs.encoder_hidden_states[0][0], outputs.decoder_hidden_states[-1][0]
        e_p = outputs.decoder_hidden_states[0][0]
        e_p = {"prompt_encoder": e_x[:5], "prompt_both": torch.cat([e_x[:5], e_p])}.get(method, e_p)
        w = torch.cat([heads.x_map, heads.y_map], 1)
        joined = w @ torch.cat([heads.x_head(e_x), heads.y_head(e_y)]) + heads.map_bias[:, None]
        norms.append((joined - heads.p_head(e_p)).square().sum().sqrt())
    assert_close(model(*batch).auxiliary, sum(norms))


@pytest.mark.parametrize("method", TUNED)
@pytest.mark.parametrize("kind", KINDS)
def test_losses_do_not_depend_on_padding(kind, method):
    loaded = build(kind, method, spc=True)
    batch = batch_of(loaded)
    together = loaded.model(*batch)
    alone = [loaded.model([source], [target]) for source, target in zip(*batch, strict=True)]
    assert_close(together.auxiliary, sum(losses.auxiliary for losses in alone))
    assert_close(together.cross_entropy, sum(losses.cross_entropy for losses in alone))


def test_causal_loss_is_transformers():
    loaded = build("gpt2", "causal")
    batch, expected = batch_of(loaded), 0
    for source, target in zip(*batch, strict=True):
        tokens = torch.tensor([[*source, *target]]).long()
        labels = torch.tensor([[-100] * len(source) + target.tolist()])
        expected += loaded.model.backbone(tokens, labels=labels).loss * len(target)
    assert_close(loaded.model(*batch).cross_entropy, expected)
