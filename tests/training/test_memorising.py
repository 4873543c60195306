"""What a method learns in training is what generation gives back, in another process too."""

import json
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import cross_entropy

from support.engine import KINDS, TUNED, backbone, build, inputs_of, prepare, run, spec_of
from support.tiny import tiny_tokenizer

SOURCES, USUAL, WANTED = "abcdefgh", "ABCDEFGH", "STUVWXYZ"
PAIRS = list(zip(SOURCES, WANTED, strict=True))
RATES = {"finetune": 2e-3, "lora": 5e-3, "prompt": 0.1, "prefix": 3e-3}
IN_A_NEW_PROCESS = """
import json, sys
from promptrig import load_run

texts, found = json.loads(sys.argv[1]), {}
for folder in sys.argv[2:]:
    run = load_run(folder)
    found[folder] = [
        [
            output
            for first in range(0, len(texts), size)
            for output in run.generate(texts[first : first + size], num_beams=beams)
        ]
        for beams in (1, 4)
        for size in (1, 4)
    ]
print(json.dumps(found))
"""


def learner(kind):
    """The usual tiny BART has large weights, which show a wrong sum at once but learn slowly."""
    return str(backbone(kind, init_std=0.05) if kind == "bart" else backbone(kind))


def pretrain(kind, folder):
    """No prompt can steer random weights. These give `USUAL`, or `WANTED` after a cue token."""
    loaded = build(kind, "finetune", backbone=learner(kind))
    model, tokenizer = loaded.model.backbone, loaded.tokenizer
    optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    inputs = inputs_of(tokenizer.sources(2 * SOURCES), tokenizer.targets(USUAL + WANTED))
    shifted = model.prepare_decoder_input_ids_from_labels(inputs["labels"])
    for step in range(300):
        leads = [(5, 0), (0, 5), (5, 5)][step % 3]
        cues = torch.randint(10, 200, (16, 5))
        cues[8:, torch.randint(5, ())] = 200
        source, target = (
            torch.cat([cues[:, :lead], tokens], 1)
            for lead, tokens in zip(leads, (inputs["input_ids"], shifted), strict=True)
        )
        logits = model(source, decoder_input_ids=target).logits[:, leads[1] :]
        cross_entropy(logits.mT, inputs["labels"]).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tiny_tokenizer(kind).save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_method_memorises_eight_examples(kind, tmp_path):
    data, folders = prepare(tmp_path / "data", PAIRS), []
    settings = {"backbone": pretrain(kind, tmp_path / "pretraining"), "epochs": 40}
    for method in TUNED:
        spec = spec_of(kind, method, learning_rate=RATES[method.split("_")[0]], **settings)
        folders.append(str(run(spec, data, tmp_path / method).path))
    sources, targets = map(list, zip(*PAIRS, strict=True))
    command = [sys.executable, "-c", IN_A_NEW_PROCESS, json.dumps(sources), *folders]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert found == {folder: [targets] * 4 for folder in folders}


@pytest.mark.parametrize("num_beams", [1, 4])
def test_a_long_target_with_a_repeated_trigram_comes_back_exactly(num_beams, tmp_path):
    # One token a character. The tiny BART, like bart-base, asks that no trigram be repeated.
    target = "ab : cd :: ab : ef, 0123456789 ghijklmno"
    assert len(target) == 40
    settings = {"max_target_length": 48, "max_new_tokens": 48, "backbone": learner("bart")}
    spec = spec_of(
        "bart", "finetune", epochs=60, learning_rate=0.01, num_beams=num_beams, **settings
    )
    done = run(spec, prepare(tmp_path / "data", [("x", target)]), tmp_path / "run")
    assert done.predictions()[0]["prediction"] == target
    logged = {
        "num_beams": num_beams,
        "max_new_tokens": 48,
        "min_new_tokens": 0,
        "length_penalty": 1,
    }
    assert logged.items() <= done.spec.model_dump().items()
