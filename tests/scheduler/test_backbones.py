"""Models are sized and fetched without being loaded, so each is held against a real load."""

import shutil

import pytest
from huggingface_hub.errors import EntryNotFoundError
from transformers import BartForConditionalGeneration

from promptrig.config.params import Params
from promptrig.config.resolve import Resolver
from promptrig.models.download import fetch_weights
from promptrig.runs.model import build_model
from promptrig.scheduler.dry_run import trained_weights
from promptrig.scheduler.preflight import kinds_of_run
from promptrig.studies import spc
from support.tiny import save_tiny


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    return save_tiny("bart", tmp_path_factory.mktemp("bart"))


@pytest.mark.parametrize("method", ["finetune", "spc_prompt_vocab", "lora", "prompt_text"])
def test_weights_are_counted_as_the_real_model_has_them(bart, method):
    params = Params(overrides={"spc": {"all": {"backbone": str(bart), "initial_text": "a b"}}})
    spec = Resolver(params, spc.STUDY).run("qrecc", method, 0)
    assert trained_weights(spec) == build_model(spec).model.parameter_counts().trainable


@pytest.mark.parametrize("shard_size", ["1GB", "100KB"])
def test_what_is_fetched_loads_and_has_each_weight_once(bart, tmp_path, shard_size):
    hub, cache = tmp_path / "hub", tmp_path / "cache"
    model = BartForConditionalGeneration.from_pretrained(bart)
    model.save_pretrained(hub, max_shard_size=shard_size)
    model.config.save_pretrained(cache)
    (hub / "pytorch_model.bin").write_text("the same weights again")

    def download(name):
        if not (hub / name).exists():
            raise EntryNotFoundError(name)
        return shutil.copy(hub / name, cache)

    fetch_weights(download)
    _, report = BartForConditionalGeneration.from_pretrained(cache, output_loading_info=True)
    assert not report["missing_keys"] and not (cache / "pytorch_model.bin").exists()


def test_a_kind_of_run_is_tried_once_with_its_longest_prompt():
    run = Resolver(Params(profile="paper")).run
    specs = [
        run("qrecc", "prompt_vocab", seed, prompt_length=n) for seed, n in enumerate((5, 9, 1))
    ]
    others = [run("qrecc", "spc_prompt_vocab", 0), run("xsum", "prompt_vocab", 0)]
    assert kinds_of_run([*specs, *others]) == [specs[1], *others]
