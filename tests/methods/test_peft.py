"""Every method of the installed PEFT, against PEFT alone."""

import re

import pytest
import torch
from peft import PEFT_TYPE_TO_CONFIG_MAPPING, PeftModel
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from promptrig import UserError, export_run
from promptrig.models.adapters import REFUSED
from promptrig.runs.model import build_model, load_trained, trainable_weights
from support.checkout import ROOT
from support.engine import (
    SOURCES,
    TARGETS,
    assert_close,
    backbone,
    batch_of,
    inputs_of,
    prepare,
    run,
    spec_of,
)

TYPES = sorted(each.value for each in PEFT_TYPE_TO_CONFIG_MAPPING)
# What has no default, or one too large for a tiny model.
KEYS = {
    "ADAPTION_PROMPT": {"adapter_len": 3, "adapter_layers": 1},
    "C3A": {"block_size": 8},
    "FOURIERFT": {"n_frequency": 50},
    "MISS": {"r": 8},
    "PROMPT_TUNING": {"num_virtual_tokens": 3},
    "PSOFT": {"r": 4},
    "P_TUNING": {"num_virtual_tokens": 3},
    "ROAD": {"group_size": 4},
    "SHIRA": {"r": 2},
    "TRAINABLE_TOKENS": {"token_indices": list(range(60, 100))},
    "VBLORA": {"vector_length": 8},
    "WAVEFT": {"n_frequency": 50},
}
CASES = {
    **{
        name: ("llama", {"peft_type": name} | KEYS.get(name, {}))
        for name in TYPES
        if name not in REFUSED
    },
    "DoRA": ("bart", {"peft_type": "LORA", "use_dora": True, "lora_dropout": 0.1}),
    "PiSSA": ("gpt2", {"peft_type": "LORA", "init_lora_weights": "pissa"}),
    "all-linear": ("t5", {"peft_type": "LORA", "target_modules": "all-linear"}),
    "a trained head": ("llama", {"peft_type": "IA3", "modules_to_save": ["lm_head"]}),
    "an encoder's prompt": ("t5", {"peft_type": "P_TUNING", "num_virtual_tokens": 3}),
}
QUICK = {"epochs": 3, "learning_rate": 0.02, "max_new_tokens": 1, "warmup": 0}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    pairs = list(zip(SOURCES, TARGETS, strict=True))
    return prepare(tmp_path_factory.mktemp("data"), pairs, test=pairs[:1])


@torch.no_grad()
def logits_alone(model, sources, targets):
    """Of each example by itself, at its answer's tokens."""
    found = []
    for source, target in zip(sources, targets, strict=True):
        inputs = inputs_of([source], [target])
        if not model.config.is_encoder_decoder:
            ids = torch.cat([inputs["input_ids"], inputs["labels"][:, :-1]], 1)
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        found.append(model(**inputs).logits[0, -len(target) :])
    return torch.cat(found)


def plain(kind, folder=None):
    loader = AutoModelForSeq2SeqLM if kind in ("bart", "t5") else AutoModelForCausalLM
    return loader.from_pretrained(folder or backbone(kind))


@pytest.mark.parametrize("case", CASES)
def test_it_trains_and_peft_alone_gives_its_logits(case, data, tmp_path):
    kind, config = CASES[case]
    spec = spec_of(kind, "peft", peft=config, spc=len(case) % 2, **QUICK)
    trainable_weights(spec)
    loaded = load_trained(run(spec, data, tmp_path / "run"))
    batch = batch_of(loaded)
    with torch.no_grad():
        ours = loaded.model.eval().teacher_force(*batch)[0]
        before = build_model(spec).model.eval().teacher_force(*batch)[0]
    assert not torch.equal(ours, before)
    folder = export_run(tmp_path / "run", tmp_path / "adapter")
    assert_close(
        logits_alone(PeftModel.from_pretrained(plain(kind), folder).eval(), *batch), ours, 2e-4
    )
    if case in ("DoRA", "IA3", "PiSSA", "all-linear", "VERA"):
        merged = export_run(tmp_path / "run", tmp_path / "merged", merge=True)
        assert not list(merged.glob("adapter*"))
        assert_close(logits_alone(plain(kind, merged), *batch), ours, 2e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        *(({"peft_type": name}, f"{name} is not supported") for name in REFUSED),
        ({}, "needs a `peft_type`"),
        ({"peft_type": "DORA"}, "Did you mean"),
        ({"peft_type": "LORA", "rank": 4}, "has no key rank"),
        ({"peft_type": "PROMPT_TUNING"}, "needs num_virtual_tokens"),
        ({"peft_type": "LORA", "target_modules": ["nowhere"]}, "cannot build LORA"),
    ],
)
def test_the_plan_refuses_the_rest_with_a_reason(config, message):
    with pytest.raises(UserError, match=message):
        trainable_weights(spec_of("llama", "peft", peft=config))


def test_the_docs_list_every_method():
    section = (ROOT / "docs/compare.md").read_text().split("## PEFT's methods")[1].split("\n## ")[0]
    works, refused = (
        set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", each)) for each in section.split("| Refused")
    )
    assert (works & {*TYPES}, refused & {*TYPES}) == ({*TYPES} - {*REFUSED}, {*REFUSED})
