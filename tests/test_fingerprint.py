"""Which edits of the real code make which stages stale."""

import shutil
from pathlib import Path

import pytest

from promptrig import fingerprint as module
from promptrig.config.validate import edit_params
from promptrig.plan.build import draw_up
from support.checkout import ROOT

PROMPT, PREFIX = "train@qrecc-prompt_vocab-0", "train@qrecc-prefix_dec_vocab-0"
PARAPHRASE, ANALOGY = "train_paraphrase@qqp-small-prompt_vocab-0", "train_analogy@any_term-0"
GPT2, DATA, TABLE = "train_analogy@gpt2-0", "prepare@xsum", "spc_table2"
SPC, SEARCH = "train@qrecc-spc_finetune-0", "search@xsum-prefix_both_rand"
TRAINING = {PROMPT, PREFIX, PARAPHRASE, ANALOGY, GPT2, SPC, SEARCH}


def forget():
    module._module.cache_clear()
    module._definition.cache_clear()


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    params = shutil.copy(
        ROOT / "tests/support/default_params.yaml", tmp_path_factory.mktemp("plan")
    )
    with edit_params(Path(params)) as edited:
        edited["search"] = {"trials": 2}
    planned = draw_up(Path(params)).stages
    return {name: planned[name] for name in (*TRAINING, DATA, TABLE)}


@pytest.fixture
def stale_after(stages, tmp_path, monkeypatch):
    package = shutil.copytree(
        module.PACKAGE, tmp_path / "promptrig", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(module, "PACKAGE", package)

    def edit(name, old, new):
        text = (package / name).read_text()
        assert old in text
        (package / name).write_text(text.replace(old, new))
        forget()
        return {key for key, each in stages.items() if not module.is_current(each.uses, each.code)}

    yield edit
    forget()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("training/loop.py", "import math\n", "# A remark.\nimport math\n"),
        ("training/loop.py", "The loss is not finite", "The loss overflowed"),
        ("training/loop.py", "Log = ", "def unused(): ...\n\n\nLog = "),
        ("runs/model.py", "Sources are truncated at", "Inputs end at"),
        ("runs/resume.py", "resuming after step", "continuing from step"),
        ("models/round_trip.py", "Its tokenizer turns", "It changes"),
        ("evaluation/health.py", "MAX_BAD_OUTPUTS = 0.1", "MAX_BAD_OUTPUTS = 0.2"),
        ("scoring.py", "MIN_KNOWN_LABELS = 0.9", "MIN_KNOWN_LABELS = 0.8"),
        ("specs.py", "Examples in a step.", "The rows of a step."),
        (
            "methods/virtual_tokens.py",
            "num_transformer_submodules=1",
            "num_transformer_submodules=2",
        ),
        ("runs/runner.py", "'a decoder-only model'", "'a causal model'"),
        (
            "specs.py",
            "    trial: int | None = None\n",
            "    trial: int | None = None\n    new: int | None = None\n",
        ),
        ("methods/adapters.py", 'title = "LoRA"', 'title = "Low rank"'),
    ],
)
def test_words_and_unused_code_retrain_nothing(stale_after, name, old, new):
    assert stale_after(name, old, new) <= {TABLE}


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("training/step.py", "fused=True", "fused=False", TRAINING),
        ("models/tokenizer.py", "tokens[:room]", "tokens[-room:]", TRAINING),
        (
            "specs.py",
            'return self.shots is not None and self.kind != "transfer"',
            "return False",
            TRAINING,
        ),
        ("specs.py", "ends_turns: bool = True", "ends_turns: bool = False", TRAINING),
        ("models/virtual_tokens.py", "HIDDEN_WIDTH = 800", "HIDDEN_WIDTH = 512", {PREFIX, SEARCH}),
        ("models/architectures.py", '"<extra_id_0>"', '"<x>"', TRAINING - {ANALOGY, GPT2}),
        ("models/hf.py", '"do_sample": False', '"do_sample": True', set()),
        ("models/packed/layouts.py", "default=1) - 1", "default=1) - 2", {GPT2}),
        ("evaluation/metrics.py", "stemmer=True", "stemmer=False", {SEARCH, TABLE}),
        ("evaluation/metrics.py", "2 * found[label]", "found[label]", {TABLE}),
        ("evaluation/health.py", "MAX_BAD_OUTPUTS = 0.1", "MAX_BAD_OUTPUTS = 0.2", {TABLE}),
        ("search.py", "TIE_POINTS = 2, 1.0", "TIE_POINTS = 2, 2.0", {SEARCH}),
        ("models/spc.py", "mapped.roll(1, 0)", "mapped.roll(2, 0)", {SPC}),
        ("data/datasets/xsum.py", "end.end() - 8", "end.end() - 9", {DATA}),
        ("report/render.py", '"Verdict"', '"Finding"', {TABLE}),
    ],
)
def test_an_edit_reaches_the_stages_that_run_it(stale_after, name, old, new, expected):
    assert stale_after(name, old, new) - ({TABLE} - expected) == expected
