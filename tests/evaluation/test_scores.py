"""Metrics against rouge-score and a count by hand, and text through the codec."""

from statistics import harmonic_mean, mean

import pytest
from rouge_score.rouge_scorer import RougeScorer

from promptrig.evaluation.metrics import get_metric, score
from support.engine import KINDS, build
from support.tiny import END

REFERENCES = ["the cats were running home", "who wrote the book", "it rains", "a b c d", "so on"]
OUTPUTS = ["the cat was running home", "", "it rained", "d a b", "..."]


def test_rouge_is_the_plain_mean_in_any_order():
    scorer = RougeScorer(["rouge2", "rougeL"], use_stemmer=True)
    each = list(map(scorer.score, REFERENCES, OUTPUTS))
    expected = {name: 100 * mean(one[name].fmeasure for one in each) for name in each[0]}
    found = score("rouge2", REFERENCES, OUTPUTS)
    assert found == pytest.approx(expected, abs=1e-9)
    assert score("rouge2", REFERENCES[::-1], OUTPUTS[::-1]) == found
    assert score("rougeL", ["a b"], [""]) == {"rouge2": 0, "rougeL": 0}


def test_f1_counts_only_the_exact_label_word():
    references = ["same"] * 5 + ["different"] * 3
    outputs = ["same", "same", "Same", "", "different", "same", "different", "same."]
    precision, recall = 2 / 3, 2 / 5
    f1 = 200 * precision * recall / (precision + recall)
    expected = {"f1": f1, "accuracy": 37.5, "share_same": 37.5, "share_other": 37.5}
    assert score("f1", references, outputs) == pytest.approx(expected)
    assert score("f1", ["different"], ["different"])["f1"] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_text_comes_back_as_typed_even_if_it_spells_a_special_token(kind):
    tokenizer = build(kind, "untuned", max_source_length=99).tokenizer
    text = "a \u2236 b \u2237 c , is n't </s> <mask> <extra_id_0> ."
    (tokens,) = tokenizer.sources([text])
    assert tokenizer.decode([tokens]) == [text]
    assert tokens.tolist().index(END) == len(tokens) - 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_mask_is_one_token_where_the_task_has_masks(kind):
    tokenizer = build(kind, "untuned", masking="any_term").tokenizer
    masked, empty = tokenizer.sources([tokenizer.mask, ""])
    assert len(masked) == len(empty) + 1


def test_f1_on_other_labels_is_the_mean_of_each_labels():
    references = ["yes", "yes", "yes ", "no", "maybe"]
    outputs = ["yes", "no", "yes", "no", "perhaps"]
    yes, no, maybe = harmonic_mean([2 / 2, 2 / 3]), harmonic_mean([1 / 2, 1 / 1]), 0
    expected = {"f1": 100 * mean([yes, no, maybe]), "accuracy": 60}
    assert score("f1", references, outputs) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["rouge2", "rougeL"])
@pytest.mark.parametrize("text", ["yes", "two words", "\u4e24\u4e2a \u8bcd", "..."])
def test_a_note_says_when_even_the_right_output_scores_zero(metric, text):
    is_noted = any("score 0" in note for note in get_metric(metric).notes([text]))
    assert is_noted == (score(metric, [text], [text], any_script=True)[metric] == 0)
