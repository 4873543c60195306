"""From a user's rows to splits: nothing leaks, nothing is lost, and the seed fixes all."""

import csv
import json
import random
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptrig.data import user
from promptrig.data.prepared import SPLITS, read_manifest, read_split
from promptrig.errors import UserError
from promptrig.specs import OwnDataSpec


def save(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("q", "a", "talk", "topic"), *rows])
    return str(path)


def numbered(count, start=0, topic=""):
    return [(f"q{n}", f"a{n}", f"talk{n // 4}", topic) for n in range(start, start + count)]


def prepare(folder, rows, **fields):
    spec = OwnDataSpec(file=save(folder / "data.csv", rows), source=("q",), target="a", **fields)
    user.prepare(spec, folder / "out")
    return splits_of(folder / "out")


def splits_of(folder):
    return {split: list(read_split(folder, split)) for split in SPLITS}


def column(rows, name="source"):
    return {row[name] for row in rows}


def sizes(splits):
    return [len(splits[split]) for split in SPLITS]


def test_a_tenth_is_drawn_for_each_missing_split(project):
    splits = prepare(project, numbered(200))
    assert sizes(splits) == [160, 20, 20]
    found = {(row["source"], row["target"], row["baseline"]) for s in SPLITS for row in splits[s]}
    assert found == {(q, a, q) for q, a, _, _ in numbered(200)}


def test_splits_follow_the_data_seed_and_not_the_order_of_rows(project):
    rows = numbered(200)
    first = prepare(project, rows, group="talk")
    random.Random(0).shuffle(rows)
    assert prepare(project, rows, group="talk") == first
    assert column(prepare(project, rows, group="talk", data_seed=1)["test"]) != column(
        first["test"]
    )


def test_a_few_new_rows_leave_the_test_set_nearly_as_it_was(project):
    before = column(prepare(project, numbered(500))["test"])
    assert len(before - column(prepare(project, numbered(505))["test"])) <= 5


def test_a_smaller_training_set_is_part_of_the_larger_with_the_same_test_set(project):
    whole, part = prepare(project, numbered(100)), prepare(project, numbered(100), train_rows=7)
    assert part == whole | {"train": whole["train"][:7]}
    assert read_manifest(project / "out")["dropped"] == {"not sampled": 73}


ROWS = st.tuples(
    st.sampled_from([f"q{n}" for n in range(30)] + [""]),
    st.sampled_from(["x", "y", " "]),
    st.sampled_from([*"abcdefghijkl", ""]),
    st.sampled_from(["red", "blue", ""]),
)


@settings(max_examples=150)
@given(st.lists(ROWS, min_size=8, max_size=60), st.booleans(), st.booleans(), st.integers(0, 9))
def test_no_group_or_pair_is_in_two_splits(tmp_path_factory, rows, grouped, domains, seed):
    folder = tmp_path_factory.getbasetemp()
    columns = {"group": "talk" if grouped else None, "domain": "topic" if domains else None}
    try:
        splits = prepare(folder, rows, data_seed=seed, **columns)
    except UserError as error:
        causes = ("too few rows", "none is left", "needs two domains", "none has both")
        assert any(cause in str(error) for cause in causes)
        return
    assert all(splits.values())
    for one, other in combinations(splits.values(), 2):
        for key in ("group", "id") if grouped else ("source",):
            assert {r.get(key) for r in one} & {r.get(key) for r in other} <= {None}
        pairs = [{(row["source"], row["target"]) for row in part} for part in (one, other)]
        assert not pairs[0] & pairs[1]
    dropped = read_manifest(folder / "out")["dropped"]
    assert sum(sizes(splits)) + sum(dropped.values()) == len(rows)


def test_empty_sides_and_duplicates_are_counted_and_reported(project, capsys):
    test = numbered(5, start=100)
    rows = [*numbered(20), *test[:2], ("", "a", "", ""), ("q", " ", "", ""), *numbered(1)]
    splits = prepare(project, rows, test_file=save(project / "test.csv", test))
    manifest = read_manifest(project / "out")
    assert column(splits["test"]) == {row[0] for row in test}
    assert not column(splits["test"]) & column(splits["train"] + splits["validation"])
    assert manifest["read"] == 30
    assert manifest["dropped"] == {
        "repeat of a held-out row's input": 2,
        "empty source or target": 2,
    }
    said = capsys.readouterr().err
    assert "empty source or target: 2 rows" in said
    assert "held-out row's input: 2 rows" in said


def test_a_given_test_file_stays_whole_and_validation_loses_its_rows(project):
    files = {
        "validation_file": save(project / "dev.csv", numbered(4, start=50)),
        "test_file": save(project / "test.csv", numbered(4, start=53)),
    }
    assert sizes(prepare(project, numbered(9), **files)) == [9, 3, 4]
    assert read_manifest(project / "out")["notes"] == [
        "Left out as a repeat of a held-out row's input: 1 row."
    ]


def test_rows_without_a_group_are_reported(project):
    prepare(project, [*numbered(40), ("q", "a", "", "")], group="talk")
    assert read_manifest(project / "out")["notes"] == ["In no group, for an empty `talk`: 1 row."]


def test_a_group_in_two_given_files_is_refused(project):
    test_file = save(project / "test.csv", numbered(4, start=18))
    with pytest.raises(UserError, match="share 1 of their `talk` values, such as 'talk4'"):
        prepare(project, numbered(18), group="talk", test_file=test_file)


def test_a_refusal_leaves_the_earlier_output(project):
    before = prepare(project, numbered(30))
    with pytest.raises(UserError, match="at least 3 different values of `talk`"):
        prepare(project, numbered(8), group="talk")
    assert splits_of(project / "out") == before
    assert sorted(path.name for path in project.iterdir()) == ["data.csv", "out"]


def test_the_baseline_for_labels_is_the_commonest_in_training(project):
    rows = [(f"q{n}", "no" if n % 5 else "yes", "", "") for n in range(50)]
    assert column(prepare(project, rows, labels=True)["test"], "baseline") == {"no"}


def test_each_domain_gets_its_share_of_the_same_splits_in_a_safe_folder(project):
    topics = {"Café/..": 100, "Law": 30, "law": 30, "法律": 20, "rare": 2}
    rows = [r for at, (t, n) in enumerate(topics.items()) for r in numbered(n, at * 100, t)]
    whole = prepare(project, rows, domain="topic")
    names = json.loads((project / "out" / "domains.json").read_text(encoding="utf-8"))
    assert sorted(names.values()) == ["Café/..", "Law", "law", "法律"]
    for slug, name in names.items():
        assert slug.isascii() and slug.isidentifier() and slug.islower()
        part = splits_of(project / "out" / "domains" / slug)
        assert sizes(part) == [topics[name] * share // 10 for share in (8, 1, 1)]
        members = {row[0] for row in rows if row[3] == name}
        assert all(column(part[split]) == column(whole[split]) & members for split in SPLITS)
    notes = " ".join(read_manifest(project / "out")["notes"])
    assert "Too small for a domain: rare" in notes
    assert "'Law' and 'law'" in notes


@pytest.mark.parametrize(
    ("domain", "message"), [("topic", "Transfer needs two domains"), ("q", "limit is 50 domains")]
)
def test_too_few_or_too_many_domains_are_refused(project, domain, message):
    with pytest.raises(UserError, match=message):
        prepare(project, numbered(60, topic="one"), domain=domain)


def test_files_are_found_from_the_projects_root(project, monkeypatch):
    save(project / "data.csv", numbered(9))
    monkeypatch.chdir(project.parent)
    spec = OwnDataSpec(file="data.csv", test_file="date.csv", source=("q",), target="a")
    assert user.local_files(spec) == [project / "data.csv"]
    with pytest.raises(UserError, match=r"date\.csv is missing\. Did you mean data\.csv"):
        user.check_source(spec)
    with pytest.raises(UserError, match="either `file` or `hub`"):
        user.check_source(spec.model_copy(update={"hub": "team/set"}))
