"""One suite of behaviour for every family of models, against transformers and PEFT."""

import numpy as np
import pytest
import torch
import transformers
from peft import PeftModel

from promptrig import SPCLoss, UserError, add_prefix, add_prompt, export_run, load_run
from promptrig.models.architectures import get_architecture
from promptrig.models.base import TunedModel
from promptrig.models.hardware import Hardware
from promptrig.runs.model import load_trained
from promptrig.specs import Decoding
from promptrig.training.batches import generate, label_probabilities
from support.engine import (
    DEVICES,
    SOURCES,
    TARGETS,
    assert_close,
    backbone,
    batch_of,
    build,
    inputs_of,
    outputs_without_promptrig,
    prepare,
    run,
    spec_of,
)

PACKED = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "gpt2")
DECODERS = (*PACKED, "opt")
ENCODER_DECODERS = ("mt5", "mbart", "marian", "pegasus")
# The sources start alike, which the packed backend computes once.
SETTINGS = {"template": "Do this: {source}.", "max_source_length": 40}
TEXTS = [*SOURCES[:3], "far too long " * 9, "spells </s>, <mask> and {source}"]


def methods_of(kind):
    side = "decoder" if kind in DECODERS else "encoder"
    return ("lora", f"prompt_{side}", "prefix_decoder")


CASES = [(kind, method) for kind in (*DECODERS, *ENCODER_DECODERS) for method in methods_of(kind)]
# PEFT's prompt tuning skips the scaling of their embeddings.
SCALED = [("marian", "prompt_encoder"), ("pegasus", "prompt_encoder")]
PEFT_CASES = [case for case in CASES if case not in SCALED]
PACKED_CASES = [(kind, method) for kind, method in CASES if kind in PACKED]


def loss_and_gradients(loaded):
    losses = loaded.model(*batch_of(loaded))
    weights = list(loaded.model.trained_weights().values())
    total = losses.cross_entropy + losses.auxiliary
    return [losses.cross_entropy, losses.auxiliary, *torch.autograd.grad(total, weights)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Each case after a little training with SPC: its run, and its export."""
    data = prepare(tmp_path_factory.mktemp("data"), list(zip(SOURCES, TARGETS, strict=True))[:3])
    found = {}
    for kind, method in [*PEFT_CASES, ("llama", "finetune"), ("marian", "finetune")]:
        folder = tmp_path_factory.mktemp(kind)
        settings = SETTINGS | {"learning_rate": 0.003, "num_beams": 2, "max_new_tokens": 5}
        trained = run(spec_of(kind, method, spc=True, **settings), data, folder / "run")
        found[kind, method] = trained, export_run(trained.path, folder / "export")
    return found


@pytest.mark.parametrize(("kind", "method"), PEFT_CASES)
def test_logits_equal_pefts(kind, method, exported):
    trained, folder = exported[kind, method]
    loaded = load_trained(trained)
    sources, targets = batch_of(loaded)
    causal = kind in DECODERS
    loader = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM
    peer = PeftModel.from_pretrained(loader.from_pretrained(backbone(kind)), folder)
    expected = []
    for source, target in zip(sources, targets, strict=True):
        if causal:
            inputs = inputs_of([np.concatenate([source, target[:-1]])])
        else:
            # transformers finds the decoder's first token itself: mBART's is the last label.
            code = [loaded.tokenizer.frames["source"][1][-1]] * (kind == "mbart")
            inputs = inputs_of([source], [np.concatenate([target, code])])
        logits = peer(**inputs).logits[0]
        expected.append(logits[-len(target) :] if causal else logits[: len(target)])
    found = loaded.model.eval().teacher_force(sources, targets)[0]
    assert_close(found, torch.cat(expected), tolerance=1e-4)


@pytest.mark.parametrize(("kind", "method"), SCALED)
def test_a_prompt_on_scaled_embeddings_acts_as_tokens_and_has_no_export(kind, method, tmp_path):
    data = prepare(tmp_path / "data", [(SOURCES[0], TARGETS[0])])
    trained = run(
        spec_of(kind, method, prompt_start="vocab", learning_rate=0), data, tmp_path / "a"
    )
    loaded = load_trained(trained)
    sources, targets = batch_of(loaded, SOURCES[:1], TARGETS[:1])
    tokens = np.concatenate([np.arange(loaded.spec.prompt_length), sources[0]])
    expected = loaded.model.backbone.eval()(**inputs_of([tokens], targets)).logits[0]
    assert_close(loaded.model.eval().teacher_force(sources, targets)[0], expected, tolerance=1e-4)
    with pytest.raises(UserError, match="give other text"):
        export_run(trained.path, tmp_path / "export")


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2"])
def test_bf16_attention_on_a_cpu_is_close_to_fp32(kind):
    loaded = build(kind, "prompt_decoder", spc=True, **SETTINGS)
    loss, _, gradient, *_ = loss_and_gradients(loaded)
    loaded.model.put_on(Hardware(torch.device("cpu"), bf16=True))
    rounded_loss, _, rounded, *_ = loss_and_gradients(loaded)
    assert rounded_loss.item() == pytest.approx(loss.item(), rel=0.01)
    assert 0 < (rounded - gradient).norm() < 0.1 * gradient.norm()


def test_exports_give_the_same_text_without_promptrig(exported):
    ours = {
        case: load_run(each.path, "cpu").generate(TEXTS) for case, (each, _) in exported.items()
    }
    theirs = outputs_without_promptrig(TEXTS, [folder for _, folder in exported.values()])
    assert dict(zip(exported, theirs, strict=True)) == ours
    assert sum(len(set(texts)) > 1 for texts in ours.values()) > len(ours) / 2
    assert "`peft==" in (exported["llama", "lora"][1] / "README.md").read_text()


@pytest.mark.parametrize(("kind", "method"), [*CASES, ("mamba", "prompt_decoder")])
def test_cached_batched_generation_equals_teacher_forcing(kind, method):
    loaded = build(kind, method, **SETTINGS)
    sources = batch_of(loaded)[0]
    outputs = generate(loaded.model, sources, Decoding(max_new_tokens=12))
    for source, output in zip(sources, outputs, strict=True):
        logits = loaded.model.teacher_force([source], [np.array(output, np.int32)])[0]
        assert logits.argmax(1).tolist() == output


@pytest.mark.parametrize(("kind", "method"), [*PACKED_CASES, ("llama", "finetune")])
def test_the_packed_backend_computes_what_transformers_does(kind, method):
    packed, plain = (
        build(kind, method, spc=True, backend=name, **SETTINGS) for name in (None, "transformers")
    )
    plain.model.load_trained_weights(packed.model.trained_weights())
    assert_close(loss_and_gradients(packed), loss_and_gradients(plain), tolerance=1e-3)
    decoding, sources = Decoding(num_beams=3, max_new_tokens=8), batch_of(packed)[0]
    assert generate(packed.model, sources, decoding) == generate(plain.model, sources, decoding)


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("kind", ["llama", "gemma2", "mistral", "bart", "t5"])
@pytest.mark.parametrize("method", methods_of("llama"))
def test_a_gpu_s_padded_attention_equals_the_cpu_s(kind, method, device):
    found, texts = [], []
    for where in ("cpu", device):
        loaded = build(kind, method, spc=True, **SETTINGS)
        loaded.model.put_on(Hardware(torch.device(where), bf16=False))
        found.append([each.cpu() for each in loss_and_gradients(loaded)])
        found[-1].append(loaded.model.log_likelihoods(*batch_of(loaded)).cpu())
        # Long enough for the cache to grow, and for the host to look for finished examples.
        texts.append(loaded.generate(SOURCES, Decoding(num_beams=3, max_new_tokens=14)))
    assert_close(*found, tolerance=1e-3)
    assert texts[0] == texts[1]


@pytest.mark.parametrize("kind", ["llama", "gpt2", "opt", "marian"])
def test_gradient_checkpointing_keeps_a_prefix_s_gradient(kind):
    loaded, passes = build(kind, "prefix_decoder", spc=True, **SETTINGS), []
    plain = loss_and_gradients(loaded)
    loaded.model.gradient_checkpointing = True
    layer = loaded.model.network.decoder.layers[0].module
    next(layer.children()).register_forward_pre_hook(lambda *_: passes.append(1))
    assert_close(loss_and_gradients(loaded), plain)
    assert len(passes) == 2


@pytest.mark.parametrize("method", ["prompt_decoder", "lora"])
def test_spc_on_a_decoder_only_model_is_equation_7(method):
    """x is the source's embeddings, y the target's last states, p the prompt or the target."""
    loaded = build("llama", method, spc=True, **SETTINGS)
    model, spc, expected = loaded.model, loaded.model.spc, 0
    prompt = model.method()[1].prompt
    before = [] if prompt is None else [prompt]
    for source, target in zip(*batch_of(loaded), strict=True):
        tokens = torch.tensor([*source, *target[:-1]])
        vectors = model.backbone.get_input_embeddings()(tokens)
        hidden = model.backbone.model(inputs_embeds=torch.cat([*before, vectors])[None])[0][0]
        x, y = spc.x_head(vectors[: len(source)])[:, 0], spc.y_head(hidden[-len(target) :])[:, 0]
        p = spc.p_head(vectors[-len(target) :] if prompt is None else prompt)[:, 0]
        of_x = spc.x_map[:, len(prompt) :] if before else spc.x_map
        mapped = of_x[:, : len(x)] @ x + spc.y_map[:, : len(y)] @ y + spc.map_bias
        expected += (mapped[: len(p)] - p).norm()
    assert_close(model(*batch_of(loaded)).auxiliary, expected)


@pytest.mark.parametrize("kind", ["bart", "t5", "llama", "opt", "marian"])
def test_a_label_s_probability_is_that_of_all_its_tokens(kind):
    loaded = build(kind, "lora", **SETTINGS)
    # They branch, end inside each other, and leave one alone at the end.
    sources, labels = batch_of(loaded, SOURCES[:3], ["yes, sir", "no", "no way", "not", "yes"])
    losses = [[loaded.model([s], [label]).cross_entropy for label in labels] for s in sources]
    found = torch.tensor(label_probabilities(loaded.model, sources, labels))
    assert_close(found.log(), (-torch.tensor(losses)).log_softmax(1), tolerance=1e-3)


@pytest.mark.parametrize(("kind", "method"), [("t5", "prompt_both"), ("llama", "prefix_decoder")])
def test_many_labels_share_the_work_on_their_common_start(kind, method):
    loaded = build(kind, method, **SETTINGS)
    sources, labels = batch_of(loaded, SOURCES[:2], [f"topic {n}" for n in range(300)])
    head, rows = loaded.model.backbone.get_output_embeddings(), []
    counting = head.register_forward_hook(lambda _, __, out: rows.append(out[..., 0].numel()))
    found = torch.tensor(label_probabilities(loaded.model, sources, labels))
    counting.remove()
    assert 0 < sum(rows) < len(sources) * sum(map(len, labels)) / 5
    plain = TunedModel.log_likelihoods(loaded.model, sources, labels)
    assert_close(found.log(), plain.log_softmax(1), tolerance=1e-3)


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "opt"])
@pytest.mark.parametrize("add", [add_prompt, add_prefix])
def test_the_python_api_takes_a_decoder_only_model_s_batch(kind, add):
    model = transformers.AutoModelForCausalLM.from_pretrained(backbone(kind))
    tokens = torch.arange(10, 34).view(2, 12)
    mask = torch.ones_like(tokens)
    mask[0, :3] = 0
    labels = tokens.masked_fill(torch.arange(12) < 8, -100)
    before = model(tokens, mask).logits
    steered = add(model, 4)
    output = steered(tokens, mask, labels=labels)
    # Either starts as the vocabulary's first four tokens.
    row = torch.cat([torch.arange(4), tokens[0, 3:]])
    assert_close(output.logits[:4], model(row[None]).logits[0, -5:-1], tolerance=1e-4)
    spc = SPCLoss(32, 12, 4, encoder_prompt_length=4 * (add is add_prompt))
    (output.loss + spc(*output.spc_inputs)).backward()
    assert any(weight.grad.any() for weight in steered.method.parameters())
    generated = steered.generate(tokens, mask, max_new_tokens=3)
    expected = model.generate(row[None], attention_mask=(row >= 0)[None], max_new_tokens=3)
    assert generated[0].tolist() == [*tokens[0].tolist(), *expected[0, len(row) :].tolist()]
    assert_close(model(tokens, mask).logits, before)


def test_frozen_weights_are_never_in_fp32_and_a_large_model_predicts_in_bf16(tmp_path, monkeypatch):
    stored = tmp_path / "model"
    model = transformers.AutoModelForCausalLM.from_pretrained(backbone("llama"), dtype="bfloat16")
    model.save_pretrained(stored)
    transformers.AutoTokenizer.from_pretrained(backbone("llama")).save_pretrained(stored)
    types, put_on = set(), type(build("llama", "lora").model).put_on

    def watched(self, hardware):
        types.update(weight.dtype for weight in self.parameters() if not weight.requires_grad)
        placed = put_on(self, hardware)
        types.update(weight.dtype for weight in self.parameters() if not weight.requires_grad)
        assert all(weight.dtype == torch.float32 for weight in self.trained_weights().values())
        return placed

    monkeypatch.setattr("promptrig.models.base.TunedModel.put_on", watched)
    monkeypatch.setattr("promptrig.models.hardware.MAX_FP32_PARAMETERS", 1000)
    data = prepare(tmp_path / "data", [(SOURCES[0], TARGETS[0])])
    spec = spec_of("llama", "lora", backbone=str(stored), precision="bf16")
    trained = run(spec, data, tmp_path / "run")
    assert load_run(trained.path).generate(SOURCES[:1]) == [trained.predictions()[0]["prediction"]]
    assert types == {torch.bfloat16}
    assert trained.record.provenance.test_precision == "bf16"
    assert any("too large for fp32" in note for note in trained.record.notes)


@pytest.mark.parametrize(
    ("kind", "method", "reason"),
    [
        ("llama", "prompt_encoder", "no encoder"),
        ("llama", "prefix_both", "no encoder"),
        ("marian", "prefix_both", "encoders take no prefix"),
    ],
)
def test_what_cannot_work_is_refused_without_the_weights(kind, method, reason):
    with pytest.raises(UserError, match=reason):
        get_architecture(kind).backend(spec_of("bart", method))


@pytest.mark.parametrize("model_type", ["bert", "vit", "a_type_with_remote_code"])
def test_what_is_no_language_model_is_refused(model_type):
    with pytest.raises(UserError, match=f"is a {model_type} model.*runs no code"):
        get_architecture(model_type)
