"""The packed backend computes what transformers' own forward and `generate` do."""

import pytest
import torch

from promptrig.errors import UserError
from promptrig.models.hf import TransformersModel
from promptrig.models.packed.model import PackedModel
from promptrig.specs import Decoding
from support.engine import KINDS, TUNED, assert_close, batch_of, build

ENCODER_PREFIXES = ("prefix_encoder", "prefix_both")
CASES = [(kind, method) for kind in KINDS for method in TUNED if method not in ENCODER_PREFIXES]


def both_backends(kind, method, **settings):
    packed, plain = (
        build(kind, method, backend=name, **settings) for name in (None, "transformers")
    )
    assert isinstance(packed.model, PackedModel) and isinstance(plain.model, TransformersModel)
    plain.model.load_trained_weights(packed.model.trained_weights())
    return packed, plain


@pytest.mark.parametrize(("kind", "method"), CASES)
def test_losses_and_gradients_agree(kind, method):
    found = []
    for loaded in both_backends(kind, method, spc=True):
        losses = loaded.model(*batch_of(loaded))
        terms = [each for each in (losses.cross_entropy, losses.auxiliary) if each is not None]
        weights = list(loaded.model.trained_weights().values())
        found.append([*terms, *torch.autograd.grad(sum(terms), weights, materialize_grads=True)])
    assert_close(*found, tolerance=1e-3)


@pytest.mark.parametrize("num_beams", [1, 3])
@pytest.mark.parametrize(("kind", "method"), CASES)
def test_outputs_agree(kind, method, num_beams):
    decoding = Decoding(num_beams=num_beams, max_new_tokens=6, min_new_tokens=2)
    packed, plain = (
        loaded.model.search(batch_of(loaded)[0], decoding) for loaded in both_backends(kind, method)
    )
    assert packed == plain


@pytest.mark.parametrize("method", ENCODER_PREFIXES)
def test_an_encoder_prefix_needs_the_packed_backend(method):
    with pytest.raises(UserError, match="needs the packed backend"):
        build("bart", method, backend="transformers")
