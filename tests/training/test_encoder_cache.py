"""The encoder cache gives what the encoder gives, or is not used."""

import pytest
import torch

from promptrig.errors import UserError
from promptrig.models.hardware import Hardware
from promptrig.training.encoder_cache import BUDGET_VARIABLE, EncoderCache
from support.engine import KINDS, SOURCES, TUNED, assert_close, backbone, batch_of, build


def remember(loaded, folder, texts=SOURCES):
    """Whether the encoder had to run."""
    ran = []
    query = loaded.model.network.encoder.layers[0].self_attn.query
    with query.register_forward_hook(lambda *_: ran.append(True)):
        cache = EncoderCache(loaded.model, loaded.ref.revision, folder)
        cache.remember(loaded.tokenizer.sources(texts))
    return bool(ran)


def losses_and_gradients(loaded):
    losses = loaded.model(*batch_of(loaded))
    weights = list(loaded.model.trained_weights().values())
    return [losses.cross_entropy, losses.auxiliary, *torch.autograd.grad(losses.auxiliary, weights)]


@pytest.mark.parametrize("kind", KINDS)
def test_another_runs_cache_gives_the_plain_loss_without_the_encoder(kind, tmp_path):
    assert remember(build(kind, "prefix_decoder"), tmp_path)
    loaded = build(kind, "prompt_decoder", spc=True)
    expected = losses_and_gradients(loaded)
    assert not remember(loaded, tmp_path)
    loaded.model.network.encoder.layers[0].self_attn.query.weight.fill_(torch.nan)
    assert_close(losses_and_gradients(loaded), expected)


@pytest.mark.parametrize("method", TUNED)
def test_only_an_encoder_that_never_changes_is_cached(method):
    loaded = build("t5", method)
    remember(loaded, None)
    assert bool(loaded.model.known_sources) == method.endswith("_decoder")


def test_dropout_goes_around_the_cache():
    loaded, results = build("bart", "prompt_decoder", spc=True), []
    for _ in range(2):
        loaded.model.train()
        torch.manual_seed(0)
        results.append(losses_and_gradients(loaded))
        remember(loaded, None)
    assert_close(*results, 0)


@pytest.mark.parametrize("change", ["model", "data", "length", "precision"])
def test_a_stale_cache_is_not_used(change, tmp_path):
    remember(build("bart", "untuned"), tmp_path)
    settings = {
        "model": {"backbone": str(backbone("bart", scale_embedding=True))},
        "length": {"max_source_length": 20},
    }
    loaded = build("bart", "untuned", **settings.get(change, {}))
    loaded.model.put_on(Hardware(torch.device("cpu"), change == "precision"))
    assert remember(loaded, tmp_path, ["the rat", *SOURCES[1:]] if change == "data" else SOURCES)


def test_a_damaged_file_is_computed_again(tmp_path):
    loaded = build("t5", "untuned")
    remember(loaded, tmp_path)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    damaged = tmp_path / "damaged"
    damaged.write_bytes(whole[:-9])
    damaged.replace(path)
    assert remember(loaded, tmp_path)
    assert path.read_bytes() == whole


def test_the_budget_bounds_the_run_and_the_folder(tmp_path, monkeypatch):
    # Room for 30 tokens of 32 floats.
    monkeypatch.setenv(BUDGET_VARIABLE, str(30 * 32 * 4 / 2**30))
    loaded = build("t5", "untuned")
    assert not remember(loaded, tmp_path) and not loaded.model.known_sources
    assert all(remember(loaded, tmp_path, [letter * 20]) for letter in "xyx")
    assert len(list(tmp_path.iterdir())) == 1
    monkeypatch.setenv(BUDGET_VARIABLE, "lots")
    with pytest.raises(UserError, match=BUDGET_VARIABLE):
        remember(loaded, tmp_path)
