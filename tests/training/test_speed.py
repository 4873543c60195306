"""The speed remedies, by the work that is done and never by the clock."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile

from promptrig.models.hardware import Hardware, choose_hardware
from promptrig.models.packed import model
from promptrig.specs import Decoding
from promptrig.training import batches
from support.engine import (
    KINDS,
    NEEDS_GPU,
    SOURCES,
    TARGETS,
    batch_of,
    build,
    prepare,
    run,
    spec_of,
)

CPU = torch.device("cpu")


@pytest.mark.parametrize("kind", KINDS)
def test_the_output_head_sees_one_dense_row_for_each_label(kind):
    loaded, seen = build(kind, "prompt_decoder"), []
    loaded.model.backbone.lm_head.register_forward_pre_hook(lambda _, args: seen.extend(args))
    sources, targets = batch_of(loaded)
    loaded.model(sources, targets)
    assert [inputs.shape for inputs in seen] == [(sum(map(len, targets)), 32)]
    loaded.model.search(sources, Decoding(num_beams=2, max_new_tokens=4))
    assert all(inputs.ndim == 2 and inputs.is_contiguous() for inputs in seen)


@pytest.mark.parametrize(("dropout", "passes"), [(False, 0), (True, 3)])
def test_a_frozen_encoder_runs_in_each_epoch_only_with_dropout(
    dropout, passes, tmp_path, monkeypatch
):
    encoded, run_stack = [], model.run_stack

    def counting(stack, sequences, *args, **options):
        encoded.extend([] if stack.layers[0].cross_attn else sequences)
        return run_stack(stack, sequences, *args, **options)

    monkeypatch.setattr(model, "run_stack", counting)
    pairs = list(zip(SOURCES, TARGETS, strict=True))
    spec = spec_of("bart", "prefix_decoder", epochs=3, backbone_dropout=dropout)
    run(spec, prepare(tmp_path / "data", pairs, pairs[:2]), tmp_path / "run")
    assert len(encoded) == passes * len(pairs)


@pytest.mark.parametrize("kind", KINDS)
def test_bf16_holds_every_frozen_matrix_ready(kind):
    model = build(kind, "lora").model.put_on(Hardware(CPU, bf16=True))
    matrices = [each.weight for each in model.modules() if isinstance(each, torch.nn.Linear)]
    held = {(weight.requires_grad, weight.dtype) for weight in matrices}
    assert held == {(False, torch.bfloat16), (True, torch.float32)}


@pytest.mark.parametrize(
    ("asked", "hardware", "used"),
    [
        ("auto", None, "fp32"),
        ("auto", "avx512_bf16", "bf16"),
        ("auto", "amx_tile", "bf16"),
        ("fp32", "avx512_bf16", "fp32"),
        ("bf16", None, "bf16"),
    ],
)
def test_bf16_is_chosen_only_where_the_cpu_has_it(asked, hardware, used, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in ("avx512_bf16", "amx_tile"):
        monkeypatch.setattr(torch.cpu, f"_is_{name}_supported", lambda name=name: name == hardware)
    assert choose_hardware(asked).precision == used


def test_generation_takes_large_batches_by_length_and_restores_the_order(monkeypatch):
    loaded, seen = build("t5", "untuned"), []
    model, decoding = loaded.model, Decoding(max_new_tokens=2)
    sources = loaded.tokenizer.sources(["x" * (7 * i % 30) for i in range(300)])

    def echo(batch, _):
        seen.append(list(map(len, batch)))
        return [source.tolist() for source in batch]

    monkeypatch.setattr(model, "search", echo)
    batches.generate(model, sources, decoding)
    assert len(seen) == 1
    seen.clear()
    monkeypatch.setattr(batches, "CPU_BYTES", 20 * model.search_bytes(30, decoding))
    assert batches.generate(model, sources, decoding) == [each.tolist() for each in sources]
    assert len(seen[0]) == 20 < max(map(len, seen))
    assert [n for batch in seen for n in batch] == sorted(map(len, sources), reverse=True)


@pytest.mark.parametrize(
    ("bf16", "training", "fused"), [(True, True, False), (True, False, False), (False, True, True)]
)
def test_a_cpu_avoids_fused_attention_only_in_bf16(bf16, training, fused):
    loaded = build("bart", "prompt_both")
    model, batch = loaded.model.put_on(Hardware(CPU, bf16)), batch_of(loaded)
    with torch.set_grad_enabled(training), profile(activities=[ProfilerActivity.CPU]) as trace:
        model(*batch)
    assert any("flash_attention" in event.name for event in trace.events()) == fused


@NEEDS_GPU
@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_needs_no_plain_attention(kind):
    loaded = build(kind, "prompt_both")
    model = loaded.model.put_on(choose_hardware())
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION]):
        loss = model(*batch_of(loaded)).cross_entropy
        loss.backward()
    assert loss.isfinite()
