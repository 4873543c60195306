"""A representative part of the sweep over families, against the table that it wrote."""

import pytest
import torch

from promptrig import UserError
from promptrig.files import write_json
from promptrig.methods.adapters import Lora
from promptrig.models.fitting import tokenizer_for
from promptrig.models.hf import network_of
from promptrig.models.loading import load_backbone
from promptrig.models.refs import find_model
from promptrig.runs.model import build_model, trainable_weights
from support.chats import TEMPLATES
from support.engine import spec_of
from tools.families.miniatures import language_models, save_miniature
from tools.families.table import read_table
from tools.families.trial import try_family

# Per-layer sizes, several streams, wrappers, hybrids, a deep decoder and an unusual start token.
QUICK = ("gemma4", "mistral3", "lfm2", "t5gemma")
OTHERS = ("gemma3", "gemma3n_text", "falcon_h1", "t5", "m2m_100", "qwen3_moe", "phi3", "rwkv")


def test_the_table_lists_every_family_of_the_installed_transformers():
    assert sorted(read_table()) == language_models()


@pytest.mark.parametrize(
    "family", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in OTHERS)]
)
def test_a_family_does_what_the_table_says(family, tmp_path):
    outcomes = try_family(family, tmp_path)
    assert outcomes == read_table()[family] and outcomes[0] == "yes"


@pytest.mark.parametrize("family", ["olmo2", "granite", "smollm3", "cohere", "qwen3_moe", "gemma3"])
def test_lora_adapts_the_text_s_queries_and_values_alone(family, tmp_path):
    save_miniature(family, "AutoModelForCausalLM", tmp_path)
    model = load_backbone(find_model(str(tmp_path))).requires_grad_(False)
    network = network_of(model)
    assert Lora(lora_rank=2).build(network).adapted == [
        "q_proj",
        "v_proj",
    ]
    model(input_ids=torch.arange(5)[None]).logits.square().sum().backward()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    assert len(trained) == 4 * len(network.decoder.layers)
    assert all(weight.grad is not None for weight in trained)


@pytest.mark.parametrize(
    ("family", "method", "reason"),
    [("mamba", "lora", "no attention"), ("lfm2", "prefix_decoder", "keep no keys and values")],
)
def test_a_plan_refuses_a_method_without_the_weights(family, method, reason, tmp_path):
    save_miniature(family, "AutoModelForCausalLM", tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UserError, match=reason):
        trainable_weights(spec_of("llama", method, backbone=str(tmp_path)))


def test_a_wrapper_s_chat_template_may_lie_in_its_processor_s_file(tmp_path):
    save_miniature("llava", "AutoModelForImageTextToText", tmp_path)
    write_json(tmp_path / "chat_template.json", {"chat_template": TEMPLATES["space"]})
    tokenizer = tokenizer_for(spec_of("llama", "lora", backbone=str(tmp_path)))
    assert tokenizer.decode(tokenizer.sources(["a"])) == ["user: a<|shut|>assistant:"]


def test_weights_that_an_earlier_release_stored_for_a_wrapper_s_tower_still_load(tmp_path):
    save_miniature("gemma3", "AutoModelForCausalLM", tmp_path)
    model = build_model(spec_of("llama", "finetune", backbone=str(tmp_path))).model
    stored = {name: weight.detach() + 1 for name, weight in model.named_parameters()}
    assert any("vision" in name for name in stored)
    model.load_trained_weights(stored)
    trained = model.trained_weights()
    assert all("vision" not in name and each.equal(stored[name]) for name, each in trained.items())
