"""A method and its SPC version differ by the SPC term's gradient, and by nothing else."""

import pytest
import torch
from torch.nn.functional import cosine_similarity
from torch.optim.optimizer import register_optimizer_step_pre_hook

from promptrig.models.hardware import choose_hardware
from promptrig.runs.model import build_model
from promptrig.training.batches import TokenizedExamples
from promptrig.training.loop import train
from promptrig.training.step import TrainStep
from support.engine import KINDS, SOURCES, TARGETS, TUNED, batch_of, build, spec_of


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def method_weights(model):
    return [w for name, w in model.trained_weights().items() if not name.startswith("spc.")]


def trained(kind, method, **settings):
    sizes = {"epochs": 2, "batch_size": 4, "micro_batch_size": 3, "learning_rate": 0.01}
    loaded = build_model(spec_of(kind, method, max_gradient_norm=0.05, **sizes, **settings))
    model = loaded.model.put_on(choose_hardware(loaded.spec.precision))
    examples = TokenizedExamples(zip(SOURCES, TARGETS, strict=True), loaded.tokenizer, "")
    train(model, examples, examples, loaded.spec, lambda _: None)
    return flat(method_weights(model))


@pytest.mark.parametrize(
    ("dropout", "precision"), [(False, "fp32"), (True, "fp32"), (True, "bf16")]
)
@pytest.mark.parametrize("method", TUNED)
@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_of_zero_gives_the_plain_methods_weights(kind, method, dropout, precision):
    settings = {"backbone_dropout": dropout, "precision": precision}
    plain = trained(kind, method, **settings)
    assert torch.equal(trained(kind, method, spc=True, spc_weight=0, **settings), plain)


@pytest.mark.parametrize(
    "change", [{"spc_weight": 1e-3}, {"spc_weight": 1, "joint_clipping": True}]
)
def test_any_other_weight_does_not(change):
    assert not torch.equal(trained("bart", "lora", spc=True, **change), trained("bart", "lora"))


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("method", ["finetune", "lora", "prompt_both", "prefix_decoder"])
def test_the_logged_gradients_are_autograds(method, checkpointing):
    loaded = build("bart", method, spc=True, spc_weight=0.25, micro_batch_size=4)
    model, batch = loaded.model, batch_of(loaded)
    model.backbone_dropout, model.gradient_checkpointing = False, checkpointing
    losses = model(*batch)
    terms = losses.cross_entropy / sum(map(len, batch[1])), 0.25 * losses.auxiliary / len(SOURCES)
    first, second = (
        flat(torch.autograd.grad(t, method_weights(model), retain_graph=True)) for t in terms
    )
    expected = {
        "cross_entropy_gradient_norm": first.norm(),
        "spc_gradient_norm": second.norm(),
        "gradient_cosine": cosine_similarity(first, second, dim=0),
        "gradient_norm": (first + second).norm(),
        "spc_heads_gradient_norm": flat(
            torch.autograd.grad(terms[1], model.spc.parameters())
        ).norm(),
    }
    logged = TrainStep(model, loaded.spec, 1)(batch, compare_terms=True)
    for name, value in expected.items():
        assert logged[name].item() == pytest.approx(value.item(), rel=1e-3, abs=1e-5), name


@pytest.mark.parametrize("joint", [False, True])
def test_each_group_is_clipped_by_its_own_norm_unless_asked_otherwise(joint):
    loaded = build("t5", "lora", spc=True, max_gradient_norm=0.01, joint_clipping=joint)
    seen = []

    def note(optimizer, *_):
        seen.extend(flat(w.grad for w in group["params"]) for group in optimizer.param_groups)

    with register_optimizer_step_pre_hook(note):
        TrainStep(loaded.model, loaded.spec, 1)(batch_of(loaded))
    norms = [each.norm().item() for each in ([flat(seen)] if joint else seen)]
    assert norms == pytest.approx([0.01] * len(norms), rel=1e-3)


@pytest.mark.parametrize("backend", ["packed", "transformers"])
def test_the_shuffled_control_pairs_each_p_with_another_examples_x_and_y(backend):
    settings = {"spc": True, "backend": backend}
    plain, control = (
        build("bart", "prompt_decoder", spc_shuffled=each, **settings) for each in (None, True)
    )
    batch, heads, expected = batch_of(plain), plain.model.spc, 0
    states = plain.model.teacher_force(*batch, states=True)[1]
    x = heads.x_head(states.encoder_embeddings)[..., 0] * states.source_mask
    y = heads.y_head(states.decoder_output)[..., 0] * states.target_mask
    for n, real in enumerate(states.target_mask.bool()):
        mapped = heads.x_map[:, : x.shape[1]] @ x[n - 1] + heads.y_map[:, : y.shape[1]] @ y[n - 1]
        p = heads.p_head(states.decoder_embeddings[n])[:, 0]
        expected += ((mapped + heads.map_bias)[: len(p)] - p)[real].norm()
    assert control.model(*batch).auxiliary.item() == pytest.approx(expected.item(), rel=1e-5)
    assert plain.model(*batch).auxiliary.item() != pytest.approx(expected.item(), rel=1e-4)
