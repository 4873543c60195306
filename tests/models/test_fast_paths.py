"""Each fast path against the plain one: losses and gradients to 2e-5 in fp32, and the same text."""

import math

import pytest
import torch
from torch.nn import functional

from promptrig.models import kernels
from promptrig.models.hardware import Hardware
from promptrig.models.kernels import dropout, rms_norm
from promptrig.models.packed import forward, layers, model
from promptrig.models.packed.search import top
from promptrig.specs import Decoding
from promptrig.training.encoder_cache import BUDGET_VARIABLE, EncoderCache
from support.engine import DEVICES, KINDS, SOURCES, TUNED, assert_close, batch_of, build, spec_of

CPU = torch.device("cpu")
NEEDS_ONEDNN = pytest.mark.skipif(not kernels.has_onednn(False), reason="needs oneDNN on x86")


def numbers(loaded):
    """The mean losses, and their gradients."""
    sources, targets = batch_of(loaded)
    losses, weights = loaded.model(sources, targets), loaded.model.trained_weights()
    terms = [losses.cross_entropy / sum(map(len, targets)), losses.auxiliary / len(targets)]
    return [*terms, *torch.autograd.grad(sum(terms), list(weights.values()))]


def text(loaded):
    return loaded.generate(SOURCES, Decoding(num_beams=3, max_new_tokens=6))


def rows_seen(module, work):
    seen = []
    with module.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0]))):
        work()
    return seen


@pytest.mark.parametrize("method", TUNED)
@pytest.mark.parametrize("kind", KINDS)
def test_attention_one_example_at_a_time(kind, method, monkeypatch):
    loaded, sizes, attend = build(kind, method, spc=True), set(), layers.attend
    padded, expected = numbers(loaded), text(loaded)
    monkeypatch.setattr(layers, "PER_EXAMPLE_MIN_SCORES", 0)
    assert text(loaded) == expected
    monkeypatch.setattr(layers, "attend", lambda *a: sizes.add(len(a[1])) or attend(*a))
    assert_close(numbers(loaded), padded)
    assert sizes == {1}


@pytest.mark.parametrize("kind", KINDS)
def test_plain_products_give_the_fused_kernels_attention(kind):
    loaded = build(kind, "prefix_both", spc=True)
    fused = numbers(loaded)
    for stack in (loaded.model.network.encoder, loaded.model.network.decoder):
        # Too small to drop anything, and enough to rule the fused kernel out.
        stack.attention_dropout, stack.hidden_dropout, stack.module.training = 1e-9, 0.0, True
    assert_close(numbers(loaded), fused)


@pytest.mark.parametrize("method", ["prompt_encoder", "prompt_decoder", "prompt_both"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_first_layer_sees_a_prompt_once(kind, method, monkeypatch):
    loaded = build(kind, method, spc=True)
    network = loaded.model.network
    key = (
        (network.encoder if method == "prompt_encoder" else network.decoder).layers[0].self_attn.key
    )
    shared, found = numbers(loaded), text(loaded)
    (fewer,) = rows_seen(key, lambda: numbers(loaded))
    monkeypatch.setattr(forward, "sharing_the_prompt", lambda layer, *_, **__: layer)
    assert_close(shared, numbers(loaded))
    assert found == text(loaded)
    assert rows_seen(key, lambda: numbers(loaded)) == [fewer + 5 * (len(SOURCES) - 1)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", TUNED)
def test_short_targets_attend_to_sources_that_are_not_projected(method, device, monkeypatch):
    loaded, calls, folded = build("t5", method, spc=True), [], forward.attend_folded
    loaded.model.to(device)
    plain = numbers(loaded)
    monkeypatch.setattr(forward, "FOLD_BELOW_SHARE_OF_HEAD", math.inf)
    monkeypatch.setattr(forward, "attend_folded", lambda *a: calls.append(1) or folded(*a))
    assert_close(numbers(loaded), plain)
    assert bool(calls) == (method != "lora")
    assert rows_seen(loaded.model.network.decoder.layers[0].cross_attn.key, lambda: numbers(loaded))


@pytest.mark.parametrize("method", ["prefix_decoder", "prompt_decoder"])
@pytest.mark.parametrize("kind", KINDS)
def test_cached_keys_and_values_spare_their_projection(kind, method):
    loaded = build(kind, method, spc=True)
    plain, expected, model = numbers(loaded), text(loaded), loaded.model
    cache = EncoderCache(model, "", None)
    cache.prepare_training(batch_of(loaded)[0], spec_of(kind, method, epochs=2))
    assert_close(numbers(loaded), plain)
    assert text(loaded) == expected
    key = model.network.decoder.layers[-1].cross_attn.key
    assert not rows_seen(key, lambda: numbers(loaded))
    cache.forget()
    assert rows_seen(key, lambda: numbers(loaded))


@pytest.mark.parametrize("reason", ["trained", "one epoch", "budget"])
def test_keys_and_values_are_not_always_cached(reason, monkeypatch):
    loaded = build("bart", "prompt_decoder")
    model, sources = loaded.model, batch_of(loaded)[0]
    if reason == "trained":
        model.network.decoder.layers[1].cross_attn.value.bias.requires_grad_(True)
    elif reason == "budget":
        monkeypatch.setenv(BUDGET_VARIABLE, str(6.5 * sum(map(len, sources)) * 32 * 4 / 2**30))
    spec = spec_of("bart", "prompt_decoder", epochs=1 if reason == "one epoch" else 2)
    EncoderCache(model, "", None).prepare_training(sources, spec)
    assert model.known_sources and not model.known_projections


@NEEDS_ONEDNN
@pytest.mark.parametrize("method", ["finetune", "lora", "prompt_both"])
@pytest.mark.parametrize("kind", KINDS)
def test_onednn_gives_torchs_products(kind, method, monkeypatch):
    loaded = build(kind, method, spc=True)
    plain, expected = numbers(loaded), text(loaded)
    monkeypatch.setattr(kernels, "SMALLEST", 0)
    loaded.model.put_on(Hardware(CPU, bf16=False))
    assert isinstance(loaded.model.backbone.lm_head, kernels.CpuLinear)
    assert_close(numbers(loaded), plain)
    assert text(loaded) == expected


@pytest.mark.skipif(not kernels.has_onednn(True), reason="needs oneDNN with bf16")
def test_a_laid_out_matrix_follows_its_weights():
    layer = torch.nn.Linear(256, 300).bfloat16().requires_grad_(False)
    kernels.use_onednn(layer)
    inputs = torch.randn(7, 256).bfloat16()
    for _ in range(2):
        assert_close(layer(inputs), functional.linear(inputs, layer.weight, layer.bias), 0.02)
        layer.weight.neg_()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["prefix_decoder", "prompt_both", "finetune"])
@pytest.mark.parametrize("kind", KINDS)
def test_bf16_with_every_fast_path_stays_near_fp32(kind, method, device, monkeypatch):
    loaded = build(kind, method, spc=True)
    exact = numbers(loaded)
    monkeypatch.setattr(kernels, "SMALLEST", 0)
    monkeypatch.setattr(layers, "PER_EXAMPLE_MIN_SCORES", 0)
    model = loaded.model.put_on(Hardware(torch.device(device), bf16=True))
    spec = spec_of(kind, method, epochs=2)
    EncoderCache(model, "", None).prepare_training(batch_of(loaded)[0], spec)
    rounded = [each.cpu() for each in numbers(loaded)]
    assert_close(rounded[:2], exact[:2], 0.02)
    ours, theirs = (torch.cat([each.flatten() for each in side[2:]]) for side in (rounded, exact))
    assert (ours - theirs).norm() < 0.1 * theirs.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 0.01)])
@pytest.mark.parametrize("biased", [False, True])
def test_cross_entropy_in_place(dtype, tolerance, biased, monkeypatch):
    monkeypatch.setattr(kernels, "LOGITS_AT_ONCE", 150)
    torch.manual_seed(0)
    logits, labels = (3 * torch.randn(10, 50)).to(dtype).requires_grad_(), torch.arange(10)
    bias = torch.randn(1, 50) * biased
    ours = kernels.summed_cross_entropy(logits.clone(), bias if biased else None, labels)
    plain = functional.cross_entropy(logits.float() + bias, labels, reduction="sum")
    assert_close(ours, plain)
    assert_close(*(torch.autograd.grad(0.3 * loss, logits) for loss in (ours, plain)), tolerance)


def test_rms_norm_is_torchs():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((5, 16), (16,))]
    outputs = rms_norm(*inputs, 0.1), functional.rms_norm(inputs[0], (16,), inputs[1], 0.1)
    assert_close(*outputs)
    direction = torch.randn(5, 16)
    assert_close(*(torch.autograd.grad(each, inputs, direction) for each in outputs))


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_independent_unbiased_and_follows_torchs_seed(rate):
    values = torch.ones(999, 1001, requires_grad=True)
    torch.manual_seed(0)
    first, second = (dropout(values, rate, True) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    assert_close(torch.autograd.grad(first.sum(), values)[0], first)
    dropped = first == 0
    assert float(dropped.float().mean()) == pytest.approx(rate, abs=0.002)
    for other in (second == 0, dropped.roll(1, 0), dropped.roll(1, 1)):
        assert float((dropped & other).float().mean()) == pytest.approx(rate**2, abs=0.002)
    torch.manual_seed(0)
    assert torch.equal(dropout(values, rate, True), first)
    assert dropout(values, rate, False) is values


@pytest.mark.parametrize("width", [100, 4096, 50265])
def test_the_search_by_blocks_finds_the_top(width):
    torch.manual_seed(0)
    scores = torch.randn(6, width)
    scores[0, -3:] += 10
    scores[1, 10:18] += 10
    scores[2, ::2] = -torch.inf
    assert_close(top(scores, 8), tuple(scores.topk(8)), 0)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_compiled_blocks(kind, device, monkeypatch):
    loaded, graphs, compile_ = build(kind, "prompt_both", spc=True), [], torch.compile
    loaded.model.to(device)
    plain, expected = numbers(loaded), text(loaded)

    def backend(graph, inputs):
        graphs.append(graph)
        # On a CPU, the real one needs a C++ compiler and a minute.
        return torch._inductor.compile(graph, inputs) if device == "cuda" else graph

    torch.compiler.reset()
    strictly = {"backend": backend, "fullgraph": True}
    monkeypatch.setattr(model.torch, "compile", lambda f, **o: compile_(f, **o, **strictly))
    loaded.model.compile_layers()
    assert_close(numbers(loaded), plain, 1e-4)
    assert 0 < len(graphs) <= 2
    assert text(loaded) == expected
