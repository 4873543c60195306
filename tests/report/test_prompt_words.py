"""The nearest tokens, against scikit-learn's on the stored weights."""

import json
import math

import pytest
from safetensors.numpy import load_file
from sklearn.neighbors import NearestNeighbors
from transformers import AutoTokenizer

from promptrig.report.inputs import Inputs
from promptrig.report.prompt_words import prompt_words
from support.engine import SOURCES, TARGETS, backbone, prepare, run, spec_of


def test_each_vector_has_its_nearest_tokens_before_and_after(tmp_path):
    data = prepare(tmp_path / "data", list(zip(SOURCES, TARGETS, strict=True)))
    rates, runs = {"prompt_vocab": 1e-9, "spc_prompt_vocab": 2.0, "prompt_rand": math.inf}, []
    for method, rate in rates.items():
        spec = spec_of("t5", "prompt_encoder", learning_rate=rate, prompt_start="vocab", epochs=3)
        runs.append(run(spec.model_copy(update={"method": method}), data, tmp_path / method))
    cells = prompt_words(Inputs("spc_prompt_words", "small", runs)).cells

    embeddings = load_file(backbone("t5") / "model.safetensors")["shared.weight"]
    search = NearestNeighbors(n_neighbors=3, metric="cosine").fit(embeddings)
    tokenizer = AutoTokenizer.from_pretrained(backbone("t5"))
    (trained,) = load_file(runs[1].path / "weights.safetensors").values()
    for column, vectors in (("initial", embeddings[:5]), ("trained", trained)):
        distances, nearest = search.kneighbors(vectors)
        for number, tokens in enumerate(nearest.tolist(), 1):
            words = [json.dumps(tokenizer.decode([each]), ensure_ascii=False) for each in tokens]
            assert cells[f"spc_prompt_vocab/{number}", column].value == " ".join(words)
        cosine = cells["spc_prompt_vocab", f"{column}_cosine"].value
        assert cosine == pytest.approx(1 - distances[:, 0].mean(), abs=1e-5)
    unchanged = 20 * sum(tokens[0] == n for n, tokens in enumerate(nearest))
    assert cells["spc_prompt_vocab", "share_unchanged"].value == unchanged < 100
    assert cells["prompt_vocab", "share_unchanged"].value == 100
    assert cells["prompt_rand", "share_unchanged"].is_void


def test_a_study_without_prompts_says_so():
    assert prompt_words(Inputs("spc_prompt_words", "small")).notes == [
        "No prompt is among the methods."
    ]
