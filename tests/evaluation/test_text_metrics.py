"""Scores in any script and with several references, against rouge-score and sacreBLEU."""

import json
import string
import unicodedata
from statistics import mean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import BLEU, CHRF
from scipy import stats

from promptrig.compare import compare
from promptrig.errors import UserError
from promptrig.evaluation.metrics import METRICS, get_metric, score, score_examples
from promptrig.files import write_jsonl
from promptrig.scoring import references_of
from support.studies import Study

# Each script's letters, and what it puts between words.
SCRIPTS = {
    "English": ("abcdefghijklmnop", " "),
    "Vietnamese": ("ăâđêôơưáàảãạếềểệ", " "),
    "Russian": ("абвгдежзиклмнопр", " "),
    "Arabic": ("بتثجحخدذرزسشصضطظ", " "),
    "Hindi": ([letter + vowel for letter in "कखगघचछजझ" for vowel in "िु"], " "),
    "Korean": ("가나다라마바사아자차카타파하거너", " "),
    "Chinese": ("的是不了人我在有他这中大来上国个", ""),
    "Japanese": ("あいうえおかきくサシスセソ山川花", ""),
    "Thai": ([letter + vowel for letter in "กขคงจฉชซ" for vowel in "ิุ"], ""),
}


def sentences(letters, space):
    word = st.lists(st.sampled_from(letters), min_size=1, max_size=3).map("".join)
    return st.lists(word, min_size=4, max_size=8).map(space.join)


@pytest.mark.parametrize("script", SCRIPTS)
@settings(max_examples=10)
@given(data=st.data())
def test_a_perfect_output_gets_the_top_score_and_an_unrelated_one_a_low_score(script, data):
    letters, space = SCRIPTS[script]
    pair = st.tuples(sentences(letters[:8], space), sentences(letters[8:], space))
    right, unrelated = zip(*data.draw(st.lists(pair, min_size=1, max_size=3)), strict=True)
    for metric in ("rouge2", "rougeL", "accuracy", "f1", "bleu", "chrf"):
        assert score(metric, right, right, any_script=True)[metric] == pytest.approx(100)
        # BLEU and chrF see the vowel signs that two unrelated Thai or Hindi texts share.
        low = 20 if metric in ("bleu", "chrf") and script in ("Hindi", "Thai") else 0
        assert score(metric, right, unrelated, any_script=True)[metric] <= low
        either = list(zip(unrelated, right, strict=True))
        assert score(metric, either, right, any_script=True)[metric] == pytest.approx(100)


ENGLISH = st.lists(st.sampled_from([*string.printable, "Running", "runs", "the", "cats"])).map(
    "".join
)


@settings(max_examples=100)
@given(ENGLISH, ENGLISH, ENGLISH)
def test_ascii_scores_as_in_rouge_score_either_way(shared, one, other):
    pair = f"{one} {shared}", f"{shared} {other}"
    theirs = RougeScorer(["rouge2", "rougeL"], use_stemmer=True).score(*pair)
    for any_script in (False, True):
        ours = score("rouge2", pair[:1], pair[1:], any_script)
        assert ours == pytest.approx({name: 100 * each.fmeasure for name, each in theirs.items()})


@pytest.mark.parametrize(
    ("reference", "output", "rouge2", "rouge_l"),
    [
        ("má bán cá", "mà bàn cà", 0, 0),
        ("Tôi đi học", unicodedata.normalize("NFD", "TÔI ĐI HỌC!"), 100, 100),
        ("मैं घर गया", "मैं घर गयी", 50, 200 / 3),
        ("我爱北京。", "我爱南京", 100 / 3, 75),
        ("用GPT4写", "用 gpt4 写", 100, 100),
        ("ไปมา", "ไป นา", 0, 50),
        ("İyi gün\u00adler", "iyi günler", 100, 100),
    ],
)
def test_rouge_by_a_count_of_words(reference, output, rouge2, rouge_l):
    found = score("rouge2", [reference], [output], any_script=True)
    assert found == pytest.approx({"rouge2": rouge2, "rougeL": rouge_l})


REFERENCES = [
    ["The cat sat on the mat.", "A cat was sitting on the mat.", "There is a cat on a mat."],
    ["It rains in Spain, mainly on the plain."],
    ["home went he then", "Then he walked to his home."],
    ["No.", "Not at all, I am afraid."],
]
OUTPUTS = ["A cat sat on the mat.", "It rains in Spain on plains.", "then he went home", ""]


def test_of_several_references_the_best_counts():
    scorer = RougeScorer(["rouge2", "rougeL"], use_stemmer=True)
    each = list(map(scorer.score_multi, REFERENCES, OUTPUTS))
    expected = {name: 100 * mean(one[name].fmeasure for one in each) for name in each[0]}
    assert score("rouge2", REFERENCES, OUTPUTS) == pytest.approx(expected)
    labels, given = [["a", "b"], "a", ["b", "c"]], ["b ", "a", "a"]
    assert score("accuracy", labels, given) == pytest.approx({"accuracy": 200 / 3})
    assert score("f1", labels, given) == score("f1", ["b", "a", "b"], given)


@pytest.mark.parametrize("metric", METRICS)
def test_an_example_without_a_reference_is_refused(metric):
    with pytest.raises(UserError, match="Example 2 has no reference"):
        score(metric, ["a", []], ["a", "b"])


@pytest.mark.parametrize(
    ("references", "outputs", "tokenizer"),
    [
        (REFERENCES, OUTPUTS, "13a"),
        ([texts[:1] for texts in REFERENCES], OUTPUTS, "13a"),
        ([["The sign on the old gate says 北, which is north."]], ["The sign says 北."], "13a"),
        ([["我今天用Python写了一个程序。", "今天我写了程序"]], ["我昨天用Python写了程序。"], "zh"),
        ([["私は毎朝コーヒーを飲みます。"]], ["私は毎晩コーヒーを飲む。"], "char"),
        ([["ฉันชอบกินข้าวผัด"]], ["ฉันชอบกินก๋วยเตี๋ยว"], "char"),
    ],
)
def test_bleu_and_chrf_are_sacrebleus_with_its_signature(references, outputs, tokenizer):
    most = max(map(len, references))
    streams = [[texts[n] if n < len(texts) else None for texts in references] for n in range(most)]
    for metric, theirs in {"bleu": BLEU(tokenize=tokenizer), "chrf": CHRF()}.items():
        expected = theirs.corpus_score(outputs, streams).score
        assert 0 < score(metric, references, outputs)[metric] == expected
        (note,) = get_metric(metric).notes(references)
        assert str(theirs.get_signature()) in note


def test_a_note_says_when_targets_are_too_short_for_bleu():
    labels = ["yes", "not at all"]
    assert score("bleu", labels, labels) == {"bleu": 0}
    assert "2 of 2 test targets have fewer than 4 words" in get_metric("bleu").notes(labels)[1]


def test_bleu_varies_as_the_bootstrap_finds():
    rng = np.random.default_rng(0)
    words = [rng.integers(99, size=rng.integers(4, 20)) for _ in range(150)]
    references = [" ".join(map(str, each)) for each in words]
    outputs = [" ".join(map(str, each[rng.random(len(each)) < 0.8])) for each in words]
    theirs = BLEU().corpus_score(outputs, [references], n_bootstrap=1000)
    parts = score_examples("bleu", references, outputs)["bleu"].by_example
    assert mean(parts) == pytest.approx(theirs.score)
    assert 1.96 * stats.sem(parts) == pytest.approx(theirs._ci, rel=0.15)


def answered(study, method, rows, **settings):
    """A run whose predictions are these rows, in turn."""
    run = study.add(method, [], **settings).runs[-1]
    path = run.path / "predictions.jsonl"
    stored = map(json.loads, path.read_text().splitlines())
    write_jsonl(path, [row | rows[n % len(rows)] for n, row in enumerate(stored)])
    return run


def test_tables_score_real_words_on_a_users_task_alone(tmp_path):
    study, rows = Study(tmp_path, 4), [{"reference": "má bán cá", "prediction": "mà bàn cà"}]
    own, paper = answered(study, "lora", rows, paper="own"), answered(study, "finetune", rows)
    inputs = study.inputs("task")
    assert [inputs.score([run], "rouge2").value for run in (own, paper)] == [0, 100]
    assert compare(str(paper.path), str(own.path))[0].difference == 0


def test_tables_and_compare_use_every_reference(tmp_path):
    study, settings = Study(tmp_path, 4), {"paper": "own", "metric": "bleu"}
    rows = [{"reference": texts[0], "references": texts} for texts in REFERENCES]
    last = [row | {"prediction": row["references"][-1]} for row in rows]
    ours = answered(study, "lora", last, **settings)
    theirs = answered(study, "finetune", [row | {"prediction": "x"} for row in rows], **settings)
    (line,) = compare(str(ours.path), str(theirs.path))
    assert (line.metric, line.a, line.b) == ("bleu", 100, 0)
    assert study.inputs("task").score([ours], "bleu").value == 100
    (note,) = get_metric("bleu").notes(list(map(references_of, ours.predictions())))
    assert "nrefs:var|case:mixed|eff:no|tok:13a|smooth:exp" in note

    fewer = answered(study, "prefix", [{"reference": row["reference"]} for row in rows], **settings)
    with pytest.raises(UserError, match="different test sets"):
        compare(str(ours.path), str(fewer.path))


def test_rouge_lsum_is_rouge_score_s_with_a_sentence_on_each_line():
    from rouge_score.rouge_scorer import RougeScorer

    reference, output = (
        "The ferry stopped.\nWalkers took the bridge.",
        "Walkers use the bridge.\nThe ferry stopped.",
    )
    expected = RougeScorer(["rougeLsum"], use_stemmer=True).score(reference, output)["rougeLsum"]
    for text in (output, output.replace("\n", " ")):
        found = score("rougeLsum", [reference], [text], any_script=True)
        assert found == {"rougeLsum": pytest.approx(100 * expected.fmeasure)}
    assert found["rougeLsum"] > score("rougeL", [reference], [output])["rougeL"] + 30
