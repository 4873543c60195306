"""What a step asks of a GPU, which pays for each operation and idles while the host waits."""

import pytest
import torch

from promptrig.errors import UserError
from promptrig.models.architectures import ARCHITECTURES
from promptrig.models.hardware import Hardware, choose_hardware
from promptrig.models.packed.search import STEPS_BETWEEN_READS
from promptrig.specs import Decoding
from promptrig.training.batches import TokenizedExamples
from promptrig.training.loop import train
from promptrig.training.step import TrainStep
from support.counting import counted
from support.engine import (
    NEEDS_GPU,
    SOURCES,
    TARGETS,
    TUNED,
    assert_close,
    backbone,
    batch_of,
    build,
)

pytestmark = NEEDS_GPU
SIZES = (2, 12)
# As in BART-large. With few, what transformers spends once would hide an excess in each layer.
LAYERS = 12
LAYER_KEYS = {
    "bart": ("encoder_layers", "decoder_layers"),
    "llama": ("num_hidden_layers",),
}


def methods_of(architecture):
    if architecture.decoder_only:
        return [each for each in TUNED if not each.endswith(("encoder", "both"))]
    without_backend = () if architecture.packed_backend else ("prefix_encoder", "prefix_both")
    return [each for each in TUNED if each not in without_backend]


CASES = [(kind, method) for kind, each in ARCHITECTURES.items() for method in methods_of(each)]


def counts(kind, method, sizes, precision="auto", **settings):
    """For each size of batch, those of a training step, a greedy search and a beam search."""
    deep = backbone(kind, **dict.fromkeys(LAYER_KEYS.get(kind, ()), LAYERS))
    loaded = build(kind, method, spc=True, backbone=str(deep), **settings)
    model = loaded.model.put_on(choose_hardware(precision))
    model.backbone_dropout = False
    update = TrainStep(model, loaded.spec, 9)
    batches = [batch_of(loaded, (SOURCES * 2)[:size], (TARGETS * 2)[:size]) for size in sizes]
    update(batches[0])  # The first step makes the optimiser's state.

    def searching(sources, beams):
        return counted(lambda: model.eval().search(sources, of_length(3, beams)))

    return [
        [counted(lambda batch=batch: update(batch)), *(searching(batch[0], n) for n in (1, 3))]
        for batch in batches
    ]


def of_length(tokens, beams):
    return Decoding(num_beams=beams, min_new_tokens=tokens, max_new_tokens=tokens)


def assert_no_more_than_transformers(ours, kind, method, **settings):
    try:
        (theirs,) = counts(kind, method, SIZES[:1], backend="transformers", **settings)
    except UserError as error:
        assert "encoders take no prefix" in str(error)
        return
    for own, other in zip(ours, theirs, strict=True):
        print(f"{own.operations:,} against {other.operations:,}, which waits {other.waits} times")
        assert own.operations <= other.operations, own.by_name - other.by_name


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "method"), CASES)
def test_operations_and_waits_do_not_grow_with_the_batch(kind, method):
    small, large = counts(kind, method, SIZES)
    assert small == large and small[0].operations > 100
    if ARCHITECTURES[kind].packed_backend:
        # A search waits for its first logits, and for its result.
        assert [each.waits for each in small] == [0, 2, 2]
        assert_no_more_than_transformers(small, kind, method)


@pytest.mark.parametrize("kind", ["bart", "llama"])
def test_without_bf16_too(kind):
    small, large = counts(kind, "finetune", SIZES, "fp32")
    assert small == large
    assert_no_more_than_transformers(small, kind, "finetune", precision="fp32")


@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_decoding_waits_only_to_learn_which_examples_have_finished(kind):
    loaded = build(kind, "prefix_decoder")
    model, (sources, targets) = loaded.model.put_on(choose_hardware()), batch_of(loaded)
    long = of_length(2 * STEPS_BETWEEN_READS + 1, 2)
    assert counted(lambda: model.search(sources, long)).waits == 2 + 2
    assert counted(lambda: model.log_likelihoods(sources, targets)).waits == 0


def curve_on(device):
    """Each logged step and its loss, and the steps after which any were read."""
    loaded = build("bart", "prompt_decoder", batch_size=1, learning_rate=0.01)
    model = loaded.model.put_on(Hardware(torch.device(device), bf16=False))
    pairs, taken, curve, reads = list(zip(SOURCES, TARGETS, strict=True)) * 10, [], [], set()

    def log(row):
        reads.add(len(taken))
        curve.append((row["step"], row["cross_entropy"]))

    model.register_forward_hook(lambda *_: taken.append(1))
    train(model, TokenizedExamples(pairs, loaded.tokenizer, ""), None, loaded.spec, log)
    return torch.tensor(curve), reads


def test_the_loop_reads_its_losses_seldom_and_logs_the_cpu_s_curve():
    curve, reads = curve_on("cuda")
    assert reads == {50, 60}
    assert_close(curve, curve_on("cpu")[0], 1e-3)


def test_the_count_has_kernels_and_waits_and_no_views():
    values = torch.ones(4, device="cuda")
    found = counted(lambda: (values.view(2, 2).T + 1)[[0]].sum().item())
    assert found.by_name["add"] == found.by_name["sum"] == 1 and "view" not in found.by_name
    assert found.waits == 2
