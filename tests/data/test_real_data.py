"""Real copies of the data sets, whole or in part, against a plain reading of the same files."""

import gzip
import json
from collections import Counter
from itertools import combinations
from statistics import fmean
from urllib.parse import urlsplit

import pytest
from rouge_score.rouge_scorer import RougeScorer

from promptrig.data.prepared import read_manifest
from promptrig.errors import UserError
from promptrig.evaluation.metrics import score

SPLITS = ("train", "validation", "test")
# The rule in docs/data.md.
SECTIONS = {
    "sport": "sport",
    "business": "news/business",
    "politics": "news/uk-politics",
    "entertainment": "news/entertainment-arts",
    "technology": "news/technology",
}


def lines(folder, name):
    for file, opener in ((folder / name, open), (folder / f"{name}.gz", gzip.open)):
        if file.is_file():
            with opener(file, "rt", encoding="utf-8-sig", newline="\n") as stream:
                return [line.rstrip("\r\n") for line in stream if line.strip()]
    pytest.skip(f"needs {name} among the real data sets")


def articles(folder, name):
    """The number of articles in a file, and those that are usable, without their texts."""
    found = lines(folder, name)
    return len(found), [
        {key: str(article[key]) for key in ("id", "domain") if key in article}
        for article in map(json.loads, found)
        if article["document"].strip() and article["summary"].strip()
    ]


def baseline(metric, rows):
    return score(metric, [row["target"] for row in rows], [row["baseline"] for row in rows])


def domain_sizes(project):
    manifests = {folder.name: read_manifest(folder) for folder in (project / "out").iterdir()}
    return {name: [m["splits"][s]["rows"] for s in SPLITS] for name, m in manifests.items()}


def test_mrpc_is_whole_and_always_same_has_its_known_score(prepare, real_data):
    mrpc = prepare("mrpc", data_dir=real_data)
    assert [len(rows) for rows in mrpc.splits.values()] == [3668, 408, 1725]
    assert mrpc.manifest["notes"] == []
    assert baseline("f1", mrpc.test)["f1"] == pytest.approx(79.87, abs=0.005)
    assert baseline("f1", mrpc.validation)["f1"] == pytest.approx(81.22, abs=0.005)


def test_qqp_loses_no_pair_and_always_same_scores_by_its_share(prepare, real_data):
    train, dev = (
        [line.split("\t")[-3:] for line in lines(real_data, f"qqp/{name}.tsv")[1:]]
        for name in ("train", "dev")
    )
    whole = (len(train), len(dev)) == (363_846, 40_430)
    train, dev = ([pair for pair in pairs if all(map(str.strip, pair))] for pairs in (train, dev))
    qqp = prepare("qqp", data_dir=real_data)
    assert (len(qqp.train) + len(qqp.validation), len(qqp.test)) == (len(train), len(dev))
    assert (qqp.manifest["notes"] == []) == whole
    same = sum(label == "1" for *_, label in dev)
    assert baseline("f1", qqp.test)["f1"] == pytest.approx(200 * same / (same + len(dev)))


@pytest.mark.parametrize("history_only", [False, True])
def test_copying_the_question_on_qrecc(prepare, real_data, history_only):
    turns = [
        turn
        for turn in json.loads("\n".join(lines(real_data, "qrecc/qrecc_test.json")))
        if turn["Question"].strip() and turn["Rewrite"].strip()
        if not history_only or any(map(str.strip, turn["Context"]))
    ]
    qrecc = prepare("qrecc", data_dir=real_data, history_only=history_only)
    assert len(qrecc.test) == len(turns)
    scorer = RougeScorer(["rouge2", "rougeL"], use_stemmer=True)
    scores = [scorer.score(turn["Rewrite"], turn["Question"]) for turn in turns]
    ours = baseline("rouge2", qrecc.test)
    for name in ("rouge2", "rougeL"):
        assert ours[name] == pytest.approx(fmean(100 * each[name].fmeasure for each in scores))
    talks = [{row["group"] for row in rows} for rows in qrecc.splits.values()]
    assert not any(one & other for one, other in combinations(talks, 2))


def test_xsum_loses_no_article(prepare, real_data):
    files = {split: articles(real_data, f"xsum/{split}.jsonl") for split in SPLITS}
    xsum = prepare("xsum", data_dir=real_data)
    for split, (_, usable) in files.items():
        assert {row["id"] for row in xsum.splits[split]} == {each["id"] for each in usable}
    whole = [count for count, _ in files.values()] == [204_045, 11_332, 11_334]
    assert (xsum.manifest["notes"] == []) == whole


def url_domain(url):
    """The list's addresses are the Web Archive's, and end in the BBC's own."""
    address = urlsplit(url[url.rindex("http", 0, url.rindex("://")) :])
    if (address.hostname or "").endswith(("bbc.co.uk", "bbc.com")):
        for domain, start in SECTIONS.items():
            if f"{address.path}/".startswith((f"/{start}/", f"/{start}-")):
                return domain
    return None


def test_the_domain_rule_on_real_urls(prepare, real_data, project):
    listed = (line.split("\t") for line in lines(real_data, "xsum/XSum-WebArxiveUrls-BBCids.txt"))
    by_id = {number.strip(): url_domain(url) for url, number in listed}
    counts = Counter(
        (article.get("domain", "").lower() or by_id.get(article["id"]), split)
        for split in SPLITS
        for article in articles(real_data, f"xsum/{split}.jsonl")[1]
    )
    sizes = {domain: [counts[domain, split] for split in SPLITS] for domain in SECTIONS}
    assert any(map(any, sizes.values()))
    if all(train >= 16 and min(held_out) >= 8 for train, *held_out in sizes.values()):
        prepare("domains", data_dir=real_data, part="sport")
        assert domain_sizes(project) == sizes
    else:
        # A part of XSum has too few articles, and the refusal counts them.
        with pytest.raises(UserError, match="Too few") as refusal:
            prepare("domains", data_dir=real_data)
        for domain, size in sizes.items():
            refusal.match(rf"{domain} {'/'.join(map(str, size))}\b")
        has_bbc2004 = any(real_data.glob("bbc2004/articles.jsonl*"))
        assert ("`domain_corpus: bbc2004`" in str(refusal.value)) == has_bbc2004


def test_bbc2004_has_its_five_domains_and_says_that_it_is_not_xsum(prepare, real_data, project):
    _, usable = articles(real_data, "bbc2004/articles.jsonl")
    sport = prepare("domains", data_dir=real_data, domain_corpus="bbc2004", part="sport")
    counts = {name: sum(sizes) for name, sizes in domain_sizes(project).items()}
    assert counts.keys() == SECTIONS.keys()
    assert counts == Counter(article["domain"].lower() for article in usable)
    assert "not XSum" in sport.manifest["notes"][0]
