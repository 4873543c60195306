"""Repeated inputs and rare labels, in splits and in intervals."""

from collections import Counter

import pytest

from promptrig.data.prepared import SPLITS, read_split
from promptrig.data.repeats import input_key, sample_groups
from promptrig.data.user import prepare
from promptrig.specs import OwnDataSpec
from support.commands import write_csv


def splits_of(project, rows, **keys):
    write_csv(project / "data.csv", rows)
    prepare(OwnDataSpec(file="data.csv", source=("q",), target="a", **keys), project / "out")
    return {split: list(read_split(project / "out", split)) for split in SPLITS}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Where is it?", "where  is it", True),
        ("\u201cCafé\u201d\u200b", "cafe\u0301.", True),
        ("你好。", "你好", True),
        ("1 + 2", "1 = 2", False),
        (":)", ":(", False),
        ("12*3", "12-3", False),
        ("1.5", "15", False),
        ("C#", "C", False),
    ],
)
def test_case_spacing_and_punctuation_make_no_new_input(one, other, same):
    assert (input_key(one) == input_key(other)) == same


def test_a_repeat_joins_the_first_row_s_sample_and_merges_no_groups():
    turns = [("Who?", 1), ("What else?", 1), ("Why?", 2), ("what else", 2), ("When?", 2)]
    rows = [{"source": source, "group": group} for source, group in turns]
    groups = sample_groups([*rows, {"source": "Alone"}, {"source": "alone!"}, {"source": "Other"}])
    assert groups[:5] == [1, 1, 2, 1, 2] and groups[5] == groups[6] != groups[7]


@pytest.mark.parametrize("keys", [{}, {"group": "g"}])
def test_near_copies_are_in_one_split(project, keys):
    rows = [(f"Ask {i}.", f"say {i}", f"a{i}") for i in range(50)]
    rows += [(f"ask {i}", f"other {i}", f"b{i}") for i in range(50)]
    splits = splits_of(project, rows, **keys).values()
    numbers = [{row["source"].strip(".").split()[1] for row in split} for split in splits]
    assert all(numbers) and sum(map(len, numbers)) == len(set().union(*numbers))


def test_given_files_share_no_input_with_the_test_file(project):
    write_csv(project / "test.csv", [(f"ask {i}", "new", "") for i in range(7)])
    write_csv(project / "valid.csv", [(f"ASK {i}", "newer", "") for i in range(5, 10)])
    rows = [(f"ask {i}", f"say {i}", "") for i in range(30)]
    splits = splits_of(project, rows, test_file="test.csv", validation_file="valid.csv")
    assert [len(splits[split]) for split in SPLITS] == [20, 3, 7]


@pytest.mark.parametrize("seed", range(10))
def test_a_rare_label_is_in_every_split(project, seed):
    rows = [(f"text {i}", "fraud" if i < 10 else "ok", "") for i in range(200)]
    splits = splits_of(project, rows, labels=True, data_seed=seed)
    counts = [Counter(row["target"] for row in splits[split]) for split in SPLITS]
    assert [(each["fraud"], each["ok"]) for each in counts] == [(8, 152), (1, 19), (1, 19)]


def test_a_sample_keeps_the_labels_shares_across_domains(project):
    labels = ["rare"] * 20 + ["some"] * 180 + ["most"] * 800
    rows = [(f"text {i}", label, "xyz"[i % 3]) for i, label in enumerate(labels)]
    splits = splits_of(project, rows, labels=True, domain="g", train_rows=50, test_rows=10)
    assert Counter(row["target"] for row in splits["train"]) == {"rare": 1, "some": 9, "most": 40}
    assert sum(row["target"] == "most" for row in splits["test"]) in (7, 8, 9)


def test_a_small_test_sample_does_not_favour_rare_labels(project):
    labels = ["ok"] * 3600 + [f"rare {n}" for n in range(40)] * 10
    rows = [(f"text {i}", label, "") for i, label in enumerate(labels)]
    tested = splits_of(project, rows, labels=True, test_rows=50)["test"]
    assert 41 <= sum(row["target"] == "ok" for row in tested) <= 49
