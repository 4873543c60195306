"""What each of the papers' data sets turns into."""

import json
from itertools import combinations

import pytest

from promptrig.data.datasets.domains import url_domain
from promptrig.data.datasets.xsum import first_sentence
from promptrig.errors import UserError
from promptrig.files import read_json, read_jsonl, write_jsonl


def by_id(rows):
    return {row["id"]: row for row in rows}


def turn(number, question, context=(), rewrite="Rewritten?"):
    texts = {"Context": list(context), "Question": question, "Rewrite": rewrite}
    return texts | {"Conversation_no": 1, "Turn_no": number}


def test_a_qrecc_source_is_the_question_and_then_the_history_newest_first(prepare, copy):
    turns = [turn(1, "Q1"), turn(4, "Q3", ["Q1", "A1", "Q2", ""]), turn(5, "Q4", ["Q1"], " ")]
    (copy / "qrecc/qrecc_test.json").write_text(json.dumps([*turns, turns[1]]))
    prepared = prepare("qrecc", history_only=True)
    texts = {"source": "Q3 | Q2 | A1 | Q1", "target": "Rewritten?", "baseline": "Q3"}
    assert prepared.test == [{"id": "test-1-4", "group": "test-1", **texts}]
    first_turns = sum(not each["Context"] for each in read_json(copy / "qrecc/qrecc_train.json"))
    dropped = {"empty text": 1, "no history": first_turns + 1, "repeated id": 1}
    assert prepared.manifest["dropped"] == dropped


def test_no_conversation_is_in_two_splits_and_the_data_seed_chooses_them(prepare):
    held_out = set()
    for seed in range(3):
        splits = prepare("qrecc", "sample", data_seed=seed).splits
        assert prepare("qrecc", "sample", data_seed=seed).splits == splits
        talks = {s: {row["id"].rpartition("-")[0] for row in rows} for s, rows in splits.items()}
        assert not any(one & other for one, other in combinations(talks.values(), 2))
        held_out.add(frozenset(talks["validation"]))
    assert len(held_out) == 3


def test_a_subsample_is_the_start_of_the_shuffled_whole(prepare):
    whole = prepare("xsum", "sample")
    part = prepare("xsum", "sample", train_rows=10, test_rows=5, validation_share=0.1)
    assert [row["id"] for row in whole.train] != sorted(by_id(whole.train), key=int)
    assert (part.train, part.test) == (whole.train[:10], whole.test[:5])
    assert part.validation == whole.validation[:5]
    assert part.manifest["dropped"] == {"not sampled": whole.manifest["read"] - 20}


def test_an_empty_article_is_counted_and_a_partial_copy_says_so(prepare, copy):
    articles = [{"id": 1001, "document": "One. Two.", "summary": "s"}]
    write_jsonl(copy / "xsum/test.jsonl", [*articles, {"id": 1002, "document": "", "summary": "s"}])
    prepared = prepare("xsum")
    assert prepared.test == [
        {"id": "1001", "source": "One. Two.", "target": "s", "baseline": "One."}
    ]
    assert prepared.manifest["dropped"] == {"empty text": 1}
    assert "the whole has 226,711" in prepared.manifest["notes"][0]


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("Mr. J. Smith paid 2.5 pounds.", " He left."),
        ('She said "Go!"', ' "No," he said.'),
        ("A caption with no stop", "\nThe text. More."),
    ],
)
def test_the_first_sentence(first, rest):
    assert first_sentence(first + rest) == first


def test_qqp_text_stays_text_and_its_dev_set_is_the_test_set(prepare, copy):
    header = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\r\n"
    rows = ['n/a\t"Why\t1', "NaN\ta\u2028b\t0", "Alone?\t\t0", "a\tb\t-1"]
    content = header + "".join(f"0\t\t\t{row}\r\n" for row in rows)
    (copy / "qqp/dev.tsv").write_bytes(content.encode())
    prepared = prepare("qqp")
    assert {row["source"]: row["target"] for row in prepared.test} == {
        'question 1: n/a question 2: "Why': "same",
        "question 1: NaN question 2: a\u2028b": "different",
    }
    assert prepared.manifest["dropped"] == {"empty text": 1, "unlabelled": 1}
    assert len(prepared.train) == 9 * len(prepared.validation)
    assert not by_id(prepared.train).keys() & by_id(prepared.validation).keys()


@pytest.mark.parametrize(
    ("page", "domain"),
    [
        ("www.bbc.co.uk/sport/football/1", "sport"),
        ("www.bbc.com:80/news/business-1", "business"),
        ("www.bbc.com/news/uk-politics-eu-referendum-1", "politics"),
        ("www.bbc.co.uk:80/news/entertainment-arts-1", "entertainment"),
        ("www.bbc.co.uk/news/technology", "technology"),
        ("www.bbc.co.uk/news/uk-scotland-scotland-business-1", None),
        ("www.bbc.co.uk/sports-day-1", None),
        ("www.bbc.co.uk/news/world-1/sport", None),
    ],
)
def test_a_domain_is_the_start_of_the_urls_path(page, domain):
    assert url_domain(f"http://web.archive.org/web/20170101/http://{page}") == domain


def test_a_domain_column_wins_over_the_url_list(prepare, copy):
    sport = by_id(prepare("domains", part="sport").train)
    moved = min(sport)
    articles = list(read_jsonl(copy / "xsum/train.jsonl"))
    by_id(articles)[moved]["domain"] = "Politics"
    write_jsonl(copy / "xsum/train.jsonl", articles)
    assert by_id(prepare("domains", part="sport").train).keys() == sport.keys() - {moved}
    assert moved in by_id(prepare("domains", part="politics").train)


def test_articles_without_any_domain_are_refused_with_advice(prepare, copy):
    (copy / "xsum/XSum-WebArxiveUrls-BBCids.txt").unlink()
    with pytest.raises(UserError, match=r"sport 0/0/0.*Add the URL list"):
        prepare("domains")
