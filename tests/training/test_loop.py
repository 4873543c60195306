"""The loop, against plain PyTorch and against scripted validation losses."""

from types import SimpleNamespace

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from promptrig.errors import UserError
from promptrig.runs.model import build_model
from promptrig.training import loop
from promptrig.training.batches import BatchSchedule, TokenizedExamples
from support.engine import KINDS, SOURCES, TARGETS, TUNED, assert_close, batch_of, build, spec_of


def examples_of(loaded):
    return TokenizedExamples(zip(SOURCES, TARGETS, strict=True), loaded.tokenizer, "")


def fit(loaded, validate=False):
    examples, history = examples_of(loaded), []
    validation = examples if validate else None
    return loop.train(loaded.model, examples, validation, loaded.spec, history.append), history


def copy_of(weights):
    return {name: weight.detach().clone() for name, weight in weights.items()}


@pytest.fixture
def steps():
    """The rate and the gradient that each optimiser step is given."""
    seen = []

    def note(optimizer, *_):
        groups = optimizer.param_groups
        gradient = torch.cat([w.grad.flatten() for group in groups for w in group["params"]])
        seen.append((groups[0]["lr"], gradient))

    with register_optimizer_step_pre_hook(note):
        yield seen


@pytest.mark.parametrize("micro_batch_size", [None, 1, 4])
def test_micro_batches_give_the_whole_batchs_gradient(micro_batch_size, steps):
    settings = {"micro_batch_size": micro_batch_size, "max_gradient_norm": 1e9}
    loaded = build("bart", "prompt_both", spc=True, **settings)
    batch = batch_of(loaded)
    losses = loaded.model(*batch)
    terms = [losses.cross_entropy / sum(map(len, batch[1])), losses.auxiliary / len(SOURCES)]
    expected = torch.autograd.grad(sum(terms), list(loaded.model.trained_weights().values()))
    _, (logged,) = fit(loaded)
    assert_close(steps[0][1], torch.cat([gradient.flatten() for gradient in expected]))
    assert [logged["cross_entropy"], logged["spc_loss"]] == pytest.approx([t.item() for t in terms])


@pytest.mark.parametrize("kind", ["bart", "llama"])
def test_passes_of_similar_lengths_give_the_whole_batchs_gradient(kind, steps, monkeypatch):
    monkeypatch.setattr("promptrig.models.hf.TOKENS_PER_PASS", 2)
    loaded = build(kind, "lora", spc=True, backend="transformers", max_gradient_norm=1e9)
    sources, targets = examples_of(loaded).batch(range(len(SOURCES)), 0)
    assert len(loaded.model.passes(sources)) > 1
    losses = loaded.model(sources, targets)
    term = loaded.model.loss_training.weight * losses.auxiliary / len(sources)
    loss = losses.cross_entropy / sum(map(len, targets)) + term
    expected = torch.autograd.grad(loss, list(loaded.model.trained_weights().values()))
    fit(loaded)
    assert_close(steps[0][1], torch.cat([gradient.flatten() for gradient in expected]))


@pytest.mark.parametrize(("own_rate", "heads_rate"), [(None, 0.1), (0.003, 0.003)])
def test_the_spc_heads_may_have_a_rate_of_their_own(own_rate, heads_rate):
    loaded = build("t5", "prompt_encoder", spc=True, learning_rate=0.1, spc_learning_rate=own_rate)
    before = copy_of(loaded.model.trained_weights())
    fit(loaded)
    # Adam's first step moves each weight by the rate.
    for name, weight in loaded.model.trained_weights().items():
        rate = heads_rate if name.startswith("spc.") else 0.1
        assert (weight - before[name]).abs().max().item() == pytest.approx(rate, rel=0.01), name


def test_gradients_are_clipped(steps):
    fit(build("bart", "lora", max_gradient_norm=0.01))
    assert steps[0][1].norm().item() == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize(
    ("scheduler", "warmup", "rates"),
    [
        ("none", 0.0, [12, 12, 12, 12, 12, 12]),
        ("none", 0.34, [0, 6, 12, 12, 12, 12]),
        ("linear", 0.0, [12, 10, 8, 6, 4, 2]),
        ("linear", 0.34, [0, 6, 12, 9, 6, 3]),
    ],
)
def test_learning_rates(scheduler, warmup, rates, steps):
    sizes = {"epochs": 3, "batch_size": 4, "micro_batch_size": 3, "learning_rate": 0.012}
    fit(build("t5", "prompt_decoder", scheduler=scheduler, warmup=warmup, **sizes))
    assert [1000 * rate for rate, _ in steps] == pytest.approx(rates)


@pytest.mark.parametrize("method", TUNED)
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_changes_the_trainable_weights_and_no_other(kind, method):
    loaded = build(kind, method, spc=True, learning_rate=0.01, weight_decay=0.1)
    model = loaded.model
    before = copy_of(dict(model.named_parameters()) | dict(model.named_buffers()))
    fit(loaded)
    after = model.state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == model.trained_weights().keys()
    in_backbone = {name for name in changed if name.startswith("backbone.") and "lora" not in name}
    assert bool(in_backbone) == (method == "finetune")


@pytest.mark.parametrize("dropout", [False, True])
def test_backbone_dropout_is_on_only_if_asked_for_and_never_in_validation(dropout):
    loaded = build("bart", "prompt_decoder", backbone_dropout=dropout)
    batch = batch_of(loaded)
    plain = pytest.approx(loaded.model(*batch).cross_entropy.item() / sum(map(len, batch[1])))
    _, history = fit(loaded, validate=True)
    assert history[0]["validation_cross_entropy"] == plain
    assert (history[1]["cross_entropy"] == plain) != dropout


def test_each_step_and_each_process_draws_its_own_dropout(monkeypatch):
    def losses():
        spec = {"backbone_dropout": True, "epochs": 2, "learning_rate": 1e-30}
        loaded, history = build("bart", "prompt_decoder", **spec), []
        one = TokenizedExamples([(SOURCES[0], TARGETS[0])], loaded.tokenizer, "")
        loop.train(loaded.model, one, None, loaded.spec, history.append)
        return {round(row["cross_entropy"], 4) for row in history}

    first = losses()
    monkeypatch.setattr(loop, "distributed", SimpleNamespace(rank=lambda: 1))
    assert len(first | losses()) == 4


@pytest.mark.parametrize(
    ("losses", "settings", "best_step", "last_step"),
    [
        ([5, 3, 4, 3], {}, 4, 8),
        ([5, 4, 6, 2], {}, 8, 8),
        ([5, 6, 7, 1], {"patience": 2}, 2, 6),
        ([5, 6, 4, 7], {"patience": 2}, 6, 8),
        ([5, 4, 6, 7, 1], {"patience": 1, "validations_per_epoch": 2}, 2, 4),
    ],
)
def test_best_checkpoint_and_early_stopping(losses, settings, best_step, last_step, monkeypatch):
    script, snapshots = iter([9, *losses]), []

    def scripted(model, *_):
        snapshots.append(copy_of(model.trained_weights()))
        return next(script)

    monkeypatch.setattr(loop, "cross_entropy", scripted)
    loaded = build("t5", "prompt_decoder", spc=True, epochs=4, batch_size=3, **settings)
    outcome, _ = fit(loaded, validate=True)
    assert (outcome.best_step, outcome.steps) == (best_step, last_step)
    best = best_step * loaded.spec.validations_per_epoch // 2
    assert outcome.validation_cross_entropy == losses[best - 1]
    assert_close(loaded.model.trained_weights(), snapshots[best], 0)


@pytest.mark.parametrize("method", ["prompt_both", "prefix_decoder", "lora"])
def test_twins_share_initial_weights_and_batch_order(method):
    def start(**settings):
        loaded = build_model(spec_of("t5", method, epochs=2, batch_size=3, **settings))
        weights, seen = copy_of(loaded.model.trained_weights()), []
        loaded.model.register_forward_pre_hook(lambda _, batch: seen.extend(map(bytes, batch[0])))
        fit(loaded)
        return torch.cat([w.flatten() for n, w in weights.items() if "spc" not in n]), seen

    plain, twin, other = start(seed=1), start(seed=1, spc=True), start(seed=2)
    assert torch.equal(plain[0], twin[0]) and plain[1] == twin[1]
    assert not torch.equal(plain[0], other[0]) and plain[1] != other[1]


def test_each_epoch_sees_every_example_once_in_a_new_order():
    schedule = BatchSchedule(10, spec_of("t5", "lora", epochs=2, batch_size=4))
    first, second = ([i for s in schedule if s.epoch == e for i in s.indices] for e in (0, 1))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_a_last_step_that_ruins_the_weights_is_an_error():
    loaded = build("t5", "prompt_decoder")
    loaded.model.method.prompts["decoder"].register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(UserError, match="not finite"):
        fit(loaded)
