"""Published counts and trivial scores, on real copies of the data sets."""

from itertools import combinations

import pytest

from promptrig.data.prepared import read_manifest
from promptrig.errors import UserError
from promptrig.evaluation.metrics import score


def baseline(metric, rows):
    scores = score(metric, [row["target"] for row in rows], [row["baseline"] for row in rows])
    return {name: round(value, 2) for name, value in scores.items()}


def test_mrpc_is_whole_and_always_same_has_its_known_score(prepare, real_data):
    mrpc = prepare("mrpc", data_dir=real_data)
    assert [len(rows) for rows in mrpc.splits.values()] == [3668, 408, 1725]
    assert mrpc.manifest["notes"] == []
    assert baseline("f1", mrpc.test)["f1"] == 79.87
    assert baseline("f1", mrpc.validation)["f1"] == 81.22


def test_qqp_always_same(prepare, real_data):
    qqp = prepare("qqp", data_dir=real_data)
    assert (len(qqp.train) + len(qqp.validation), len(qqp.test)) == (9999, 7600)
    assert baseline("f1", qqp.test)["f1"] == 52.84


@pytest.mark.parametrize(
    ("history_only", "turns", "scores"),
    [
        (False, 2000, {"rouge2": 57.67, "rougeL": 72.06}),
        (True, 1633, {"rouge2": 48.15, "rougeL": 65.78}),
    ],
)
def test_copying_the_question_on_qrecc(prepare, real_data, history_only, turns, scores):
    qrecc = prepare("qrecc", data_dir=real_data, history_only=history_only)
    assert len(qrecc.test) == turns
    assert baseline("rouge2", qrecc.test) == scores
    talks = [{row["group"] for row in rows} for rows in qrecc.splits.values()]
    assert not any(one & other for one, other in combinations(talks, 2))


def test_xsum_loses_no_article(prepare, real_data):
    xsum = prepare("xsum", data_dir=real_data)
    assert [len(rows) for rows in xsum.splits.values()] == [1000, 999, 1302]


def test_the_domain_rule_on_real_urls_and_the_advice_when_they_are_too_few(prepare, real_data):
    with pytest.raises(UserError, match="Or set `domain_corpus: bbc2004`") as refusal:
        prepare("domains", data_dir=real_data)
    tested = {"sport": 100, "business": 12, "politics": 7, "entertainment": 7, "technology": 6}
    for domain, count in tested.items():
        refusal.match(rf"{domain} 0/\d+/{count}\b")


def test_bbc2004_has_its_five_domains_and_says_that_it_is_not_xsum(prepare, real_data, project):
    prepare("domains", data_dir=real_data, domain_corpus="bbc2004", part="sport")
    manifests = {folder.name: read_manifest(folder) for folder in (project / "out").iterdir()}
    counts = {name: sum(s["rows"] for s in m["splits"].values()) for name, m in manifests.items()}
    assert counts == {
        "business": 493,
        "sport": 466,
        "politics": 382,
        "entertainment": 354,
        "technology": 301,
    }
    assert all("not XSum" in manifest["notes"][0] for manifest in manifests.values())
