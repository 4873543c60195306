"""Cached search, against transformers' and against teacher forcing."""

import numpy as np
import pytest
import torch
from transformers import GenerationConfig

from promptrig.models.packed.search import CachedDecoder
from promptrig.specs import Decoding
from promptrig.training.batches import generate
from support.engine import DEVICES, KINDS, SOURCES, TUNED, assert_close, build, inputs_of
from support.tiny import END, PAD, START

TEXTS = SOURCES + [text[::-1] + "!" for text in SOURCES]
DECODINGS = [
    Decoding(num_beams=1, max_new_tokens=12),
    Decoding(num_beams=1, max_new_tokens=12, min_new_tokens=4),
    Decoding(num_beams=2, max_new_tokens=12, length_penalty=2.0),
    Decoding(num_beams=4, max_new_tokens=12),
    Decoding(num_beams=3, max_new_tokens=12, min_new_tokens=5, length_penalty=0.5),
]


def to_end(tokens):
    return tokens[: tokens.index(END) + 1] if END in tokens else tokens


def favour_the_end(model, sources):
    """A random model hardly ever stops. Make it stop at varied lengths, as a trained one does."""
    head, seen = model.backbone.lm_head, []
    hook = head.register_forward_hook(lambda _, __, logits: seen.append(logits.flatten(0, -2)))
    model.search(sources, DECODINGS[0])
    hook.remove()
    logits = torch.cat(seen)
    head.bias = torch.nn.Parameter(torch.zeros_like(logits[0]))
    head.bias.data[END] = (logits.amax(1) - logits[:, END]).quantile(0.2)


def settings(decoding, **more):
    stopping = {"early_stopping": True} if decoding.num_beams > 1 else {}
    tokens = {"eos_token_id": END, "pad_token_id": PAD}
    return GenerationConfig(**decoding.model_dump(), do_sample=False, **stopping, **tokens, **more)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_search_finds_what_transformers_finds(kind, device):
    loaded = build(kind, "untuned")
    model, sources = loaded.model.to(device), loaded.tokenizer.sources(TEXTS)
    favour_the_end(model, sources)
    start = {"decoder_start_token_id": model.backbone.config.decoder_start_token_id}
    start |= {"forced_bos_token_id": START} if kind == "bart" else {}
    lengths, no_repeat = set(), {"begin_suppress_tokens": [START]} if kind == "bart" else {}
    for decoding in DECODINGS:
        found = generate(model, sources, decoding)
        model.backbone.generation_config = settings(decoding, **start, **no_repeat)
        expected = model.backbone.generate(**inputs_of(sources, device=device))
        assert found == [to_end(row) for row in expected[:, len(start) :].tolist()], decoding
        lengths |= set(map(len, found))
    assert len(lengths) > 4


def test_causal_search_finds_what_transformers_finds_for_each_text_alone():
    loaded = build("gpt2", "causal")
    model, sources = loaded.model, loaded.tokenizer.sources(SOURCES)
    favour_the_end(model, sources)
    for decoding in DECODINGS[1:4]:
        found = generate(model, sources, decoding)
        model.backbone.generation_config = settings(decoding)
        for source, tokens in zip(sources, found, strict=True):
            expected = model.backbone.generate(**inputs_of([source]))[0, len(source) :]
            assert to_end(tokens) == to_end(expected.tolist()), decoding


@torch.no_grad()
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", TUNED)
@pytest.mark.parametrize("kind", KINDS)
def test_cached_steps_give_teacher_forcings_logits(kind, method, device):
    loaded = build(kind, method)
    model, sources = loaded.model.to(device), loaded.tokenizer.sources(SOURCES)
    forced, count = len(model.network.start_tokens) - 1, len(sources)
    tokens = np.random.default_rng(0).integers(6, 200, (count, 2, 8), dtype=np.int32)
    tokens[:, :, :forced] = START
    encoder, decoder = model.method()
    cached = CachedDecoder(
        model.network, model.encode(sources, encoder), decoder, 8, model.start_tokens
    )
    steps = [cached.first_logits[:, None].expand(-1, 2, -1)]
    for index in range(forced, 7):
        # The two beams swap places at every step, so a cache that is not reordered shows.
        order = [1, 0] if index % 2 else [0, 1]
        parents = torch.tensor([[1, 0] if index > forced else [0, 0]] * count, device=device)
        chosen = torch.from_numpy(tokens[:, order, index]).long().to(device)
        steps.append(cached.step(chosen, parents)[:, order])
    for beam in range(2):
        expected = model.teacher_force(sources, list(tokens[:, beam]))[0].unflatten(0, (count, 8))
        assert_close(torch.stack(steps, 2)[:, beam], expected[:, forced:])
