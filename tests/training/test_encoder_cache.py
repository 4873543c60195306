"""The encoder cache gives what the encoder gives, or is not used."""

import pytest
import torch

from engine import KINDS, SOURCES, TUNED, assert_close, backbone, batch_of, build
from promptrig.errors import UserError
from promptrig.network.hardware import Hardware
from promptrig.training.encoder_cache import BUDGET_VARIABLE, EncoderCache


def remember(assembly, folder, texts=SOURCES):
    """Whether the encoder had to run."""
    ran = []
    query = assembly.model.network.encoder.layers[0].own.query
    with query.register_forward_hook(lambda *_: ran.append(True)):
        cache = EncoderCache(assembly.model, assembly.checkpoint.revision, folder)
        cache.remember(assembly.codec.sources(texts))
    return bool(ran)


def losses_and_gradients(assembly):
    losses = assembly.model(*batch_of(assembly))
    weights = list(assembly.model.trained_weights().values())
    return [losses.cross_entropy, losses.spc, *torch.autograd.grad(losses.spc, weights)]


@pytest.mark.parametrize("kind", KINDS)
def test_another_runs_cache_gives_the_plain_loss_without_the_encoder(kind, tmp_path):
    assert remember(build(kind, "prefix_decoder"), tmp_path)
    assembly = build(kind, "prompt_decoder", spc=True)
    expected = losses_and_gradients(assembly)
    assert not remember(assembly, tmp_path)
    assembly.model.network.encoder.layers[0].own.query.weight.fill_(torch.nan)
    assert_close(losses_and_gradients(assembly), expected)


@pytest.mark.parametrize("method", TUNED)
def test_only_an_encoder_that_never_changes_is_cached(method):
    assembly = build("t5", method)
    remember(assembly, None)
    assert bool(assembly.model.known_sources) == method.endswith("_decoder")


def test_dropout_goes_around_the_cache():
    assembly, results = build("bart", "prompt_decoder", spc=True), []
    for _ in range(2):
        assembly.model.train()
        torch.manual_seed(0)
        results.append(losses_and_gradients(assembly))
        remember(assembly, None)
    assert_close(*results, 0)


@pytest.mark.parametrize("change", ["model", "data", "length", "precision"])
def test_a_stale_cache_is_not_used(change, tmp_path):
    remember(build("bart", "untuned"), tmp_path)
    settings = {
        "model": {"backbone": str(backbone("bart", scale_embedding=True))},
        "length": {"max_source_length": 20},
    }
    assembly = build("bart", "untuned", **settings.get(change, {}))
    assembly.model.put_on(Hardware(torch.device("cpu"), change == "precision"))
    assert remember(assembly, tmp_path, ["the rat", *SOURCES[1:]] if change == "data" else SOURCES)


def test_a_damaged_file_is_computed_again(tmp_path):
    assembly = build("t5", "untuned")
    remember(assembly, tmp_path)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    damaged = tmp_path / "damaged"
    damaged.write_bytes(whole[:-9])
    damaged.replace(path)
    assert remember(assembly, tmp_path)
    assert path.read_bytes() == whole


def test_the_budget_bounds_the_run_and_the_folder(tmp_path, monkeypatch):
    # Room for 30 tokens of 32 floats.
    monkeypatch.setenv(BUDGET_VARIABLE, str(30 * 32 * 4 / 2**30))
    assembly = build("t5", "untuned")
    assert not remember(assembly, tmp_path) and not assembly.model.known_sources
    assert all(remember(assembly, tmp_path, [letter * 20]) for letter in "xyx")
    assert len(list(tmp_path.iterdir())) == 1
    monkeypatch.setenv(BUDGET_VARIABLE, "lots")
    with pytest.raises(UserError, match=BUDGET_VARIABLE):
        remember(assembly, tmp_path)
