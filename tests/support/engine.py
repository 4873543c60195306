"""Specs, batches and runs on tiny backbones, for the tests of methods, training and export."""

import atexit
import json
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from promptrig.data.prepared import write_prepared
from promptrig.runs.folder import write_record
from promptrig.runs.model import build_model
from promptrig.runs.runner import Runner
from promptrig.scoring import Scorer
from promptrig.specs import RunSpec
from promptrig.tasks.text import TextTask
from support.tiny import PAD, save_tiny

KINDS = ("bart", "t5")
NEEDS_GPU = pytest.mark.gpu
DEVICES = ("cpu", pytest.param("cuda", marks=NEEDS_GPU))
METHODS = {
    "finetune": {"family": "finetune"},
    "lora": {"family": "lora", "lora_rank": 4},
    **{
        f"{family}_{position}": {
            "family": family,
            "prompt_position": position,
            "prompt_length": 5,
            "prompt_start": "rand",
        }
        for family in ("prompt", "prefix")
        for position in ("encoder", "decoder", "both")
    },
    "peft": {"family": "peft", "backend": "transformers"},
    "untuned": {"family": "untuned", "epochs": 0},
    "few_shot": {"family": "few_shot", "shots": 2, "epochs": 0},
    "causal": {"family": "causal", "paper": "analogy"},
}
TUNED = [name for name in METHODS if name not in ("peft", "untuned", "few_shot", "causal")]
SOURCES = ["the cat", "a long way to the north", "x", "Who wrote it?", "seven of nine", "no, 2"]
TARGETS = ["purrs a lot", "cold", "why not", "I", "borg", "yes, 3"]
WITHOUT_PROMPTRIG = """
import json, sys
sys.modules["promptrig"] = None
texts, jobs = json.load(sys.stdin)
found = []
for folder, code in jobs:
    names = {"folder": folder, "texts": texts}
    exec(code, names)
    found.append(names["outputs"])
print(json.dumps(found))
"""


@cache
def backbone(kind, **config):
    folder = Path(tempfile.mkdtemp(prefix="tiny-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return save_tiny(kind, folder, **config)


def spec_of(kind, method, **settings):
    base = {
        "paper": "own",
        "profile": "test",
        "task": "toy",
        "method": method,
        "backbone": str(backbone(kind)),
        "precision": "fp32",
        "max_source_length": 32,
        "max_target_length": 16,
        "max_new_tokens": 10,
    }
    loss = {"loss": "spc" if settings.pop("spc", False) else None}
    return RunSpec(**base | loss | METHODS[method] | settings)


def build(kind, method, **settings):
    """A model without dropout. LoRA's second matrices are moved off zero, where they hide."""
    loaded = build_model(spec_of(kind, method, **settings))
    for name, weight in loaded.model.trained_weights().items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    loaded.model.eval()
    return loaded


def batch_of(loaded, sources=SOURCES, targets=TARGETS):
    return loaded.tokenizer.sources(sources), loaded.tokenizer.targets(targets)


def padded(sequences, value=PAD):
    rows = [torch.from_numpy(sequence.astype(np.int64)) for sequence in sequences]
    return pad_sequence(rows, batch_first=True, padding_value=value)


def inputs_of(sources, targets=None, device="cpu"):
    """A batch as transformers takes it."""
    inputs = {"input_ids": padded(sources), "attention_mask": (padded(sources, -1) >= 0).long()}
    if targets is not None:
        inputs["labels"] = padded(targets, -100)
    return {name: tensor.to(device) for name, tensor in inputs.items()}


def prepare(folder, train, validation=(), test=None):
    """A prepared data set from pairs of texts. By default it tests on what it trains on."""
    pairs = {"train": train, "validation": validation, "test": train if test is None else test}
    splits = {
        split: [
            {"id": f"{split}-{i}", "source": source, "target": target, "baseline": source}
            for i, (source, target) in enumerate(rows)
        ]
        for split, rows in pairs.items()
    }
    read = sum(map(len, splits.values()))
    write_prepared(folder, splits, description="toy", read=read, dropped={}, inputs={})
    return folder


def run(spec, data, out, init_from=None, **options):
    finished = Runner(TextTask(data, spec), "code", init_from).run(out, **options)
    if spec.task_type == "text":
        finished = Scorer([data]).judged(finished)
        write_record(out, finished.record)
    return finished


def assert_close(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def outputs_without_promptrig(texts, folders):
    """What the code in each export's README gives, in one process that cannot import us."""
    cards = [(folder / "README.md").read_text() for folder in folders]
    codes = [re.search("```python(.*?)```", card, re.DOTALL)[1] for card in cards]
    jobs = json.dumps([texts, list(zip(map(str, folders), codes, strict=True))])
    command = [sys.executable, "-c", WITHOUT_PROMPTRIG]
    done = subprocess.run(command, input=jobs, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)
