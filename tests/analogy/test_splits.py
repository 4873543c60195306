import json
import shutil
from collections import Counter
from itertools import combinations
from unittest.mock import Mock

import datasets
import pytest
from scipy import stats

from promptrig.analogy.definition import canonical, forms, is_analogy, pattern
from promptrig.analogy.mining import mine_analogies
from promptrig.analogy.splits import read_analogies, sentence_analogies, split, split_corpus
from promptrig.analogy.store import load_set, read_manifest
from promptrig.analogy.templates import answered
from promptrig.errors import UserError
from promptrig.files import folder_hash, write_json
from promptrig.specs import AnalogySplitSpec, Sizes

SIZES = {"validation_rows": 50, "test_rows": 100, "sentence_rows": 40}
PHRASE_SETS = ("train", "validation", "pa", "unseen")
ROW = ("I row, too.", "I sail, too.", "We row.", "We sail.")
NORMAL_ROW = ("I row , too .", "I sail , too .", "We row .", "We sail .")


def split_sample(mined, out, **settings):
    split_corpus(AnalogySplitSpec(origin="sample", **SIZES | settings), mined, out)
    return {name: list(load_set(out, name)) for name in read_manifest(out)["splits"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("split") / "sets"


@pytest.fixture(scope="module")
def sets(mined_sample, folder):
    return split_sample(mined_sample, folder)


def word_differences(analogies):
    def between(first, second):
        left, right = Counter(first.split()), Counter(second.split())
        return frozenset(frozenset(side.items()) for side in (left - right, right - left))

    return {between(a, other) for a, b, c, _ in analogies for other in (b, c)}


def test_no_analogy_is_in_two_sets_or_twice_in_one_in_any_form(sets):
    every_form = {
        name: {form for each in rows for form in forms(each)} for name, rows in sets.items()
    }
    assert all(not one & other for one, other in combinations(every_form.values(), 2))
    assert all(len(set(map(canonical, rows))) == len(rows) for rows in sets.values())
    assert all(is_analogy(each) for rows in sets.values() for each in rows)


def test_unseen_shares_no_word_difference_with_training(sets):
    seen = word_differences(sets["train"] + sets["validation"])
    assert not seen & word_differences(sets["unseen"])
    assert seen & word_differences(sets["pa"])
    assert len(set(map(pattern, sets["unseen"]))) > 50


def test_the_8_forms_are_equally_common(sets):
    counts = Counter(forms(canonical(each)).index(each) for each in sets["train"])
    assert stats.chisquare([counts[form] for form in range(8)]).pvalue > 0.01


def test_the_manifest_accounts_for_every_analogy(sets, folder, mined_sample):
    manifest = read_manifest(folder)
    sizes = {name: entry["rows"] for name, entry in manifest["splits"].items()}
    assert sizes == {name: len(rows) for name, rows in sets.items()}
    assert [sizes[name] for name in ("validation", "pa", "unseen", "sa", "examples")] == [
        50,
        100,
        100,
        40,
        12,
    ]
    accounted = sum(sizes[name] for name in PHRASE_SETS) + sum(manifest["dropped"].values())
    assert accounted == read_manifest(mined_sample)["counts"]["analogies"]
    for name, rows in sets.items():
        lengths = Counter(str(len(answered("symbolic", each).split())) for each in rows)
        assert manifest["lengths"][name] == lengths
    assert "not the paper's set" in " ".join(manifest["notes"])


def test_sets_follow_the_data_seed_and_not_the_training_size(sets, folder, mined_sample, tmp_path):
    split_sample(mined_sample, tmp_path / "again")
    assert folder_hash(tmp_path / "again") == folder_hash(folder)
    fewer = split_sample(mined_sample, tmp_path / "fewer", train_rows=10)
    assert fewer == sets | {"train": sets["train"][:10]}
    other = split_sample(mined_sample, tmp_path / "other", data_seed=1, train_rows=10**6)
    assert all(other[name] != sets[name] for name in (*PHRASE_SETS, "sa"))
    assert "of 1,000,000" in read_manifest(tmp_path / "other")["notes"][-1]


def test_mined_sentence_analogies_are_lower_case_and_varied(sets):
    assert all(term.islower() for each in sets["sa"] for term in each)
    assert len(set(map(pattern, sets["sa"]))) == 40


def test_a_users_analogies_keep_their_form_and_leave_training(sets, mined_sample, project):
    leaked = forms(sets["train"][0])
    rows = [leaked[3], ROW, leaked[5], ("big", "bigger", "good", "better")]
    (project / "own.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    own = split_sample(mined_sample, project / "sets", sentences_file="own.tsv")
    assert own["sa"] == [leaked[3], NORMAL_ROW, rows[3]]
    assert not set(leaked) & {each for name in PHRASE_SETS for each in own[name]}
    notes = " ".join(read_manifest(project / "sets")["notes"])
    assert all(part in notes for part in ("3 of the 4", "8 forms: 1.", "formal definition: 1."))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffa\tb\tc\td\r\n\r\n" + "\t".join(ROW)),
        ("a.csv", ",".join(f'"{term}"' for term in ROW)),
        ("a.csv", "A;B;C;D\n" + ";".join(ROW)),
        ("a.jsonl", json.dumps(dict(zip("ABCD", ROW, strict=True)))),
    ],
)
def test_a_users_file_may_have_any_usual_layout(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert read_analogies(tmp_path / name) == [NORMAL_ROW]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "w\tx\ty\tz\n\nw\tx\ty\n", "line 3 has 3 terms"),
        ("a.tsv", "w\tx\t \tz\n", "3 terms in 4 columns"),
        ("a.tsv", "A\tB\tC\tD\n", "holds no analogy"),
        ("a.csv", 'w,x,y,"z\n', "line 1 opens a quote"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read_analogies(tmp_path / name)


def test_the_hubs_english_column_is_mined_at_a_pinned_commit(monkeypatch):
    table = datasets.Dataset.from_dict({"english": [*ROW, None], "non_english": ["x"] * 5})
    load = Mock(return_value=table)
    monkeypatch.setattr("datasets.load_dataset", load)
    [found], _ = sentence_analogies(AnalogySplitSpec(origin="download"))
    assert found in forms(term.lower() for term in NORMAL_ROW)
    assert len(load.call_args.kwargs["revision"]) == 40


def test_too_few_analogies_are_refused():
    with pytest.raises(UserError, match="too few to split"):
        split(mine_analogies(NORMAL_ROW).analogies, Sizes())
    one_pattern = mine_analogies(f"{of}n{i} x{i}" for i in range(30) for of in ("", "of "))
    with pytest.raises(UserError, match="too few patterns"):
        split(one_pattern.analogies, Sizes())


def test_a_damaged_or_later_folder_is_refused(small_sets, tmp_path):
    copy = shutil.copytree(small_sets, tmp_path / "sets")
    (copy / "pa.npy").write_bytes((copy / "pa.npy").read_bytes()[:-8])
    with pytest.raises(UserError, match="damaged"):
        load_set(copy, "pa")
    write_json(copy / "manifest.json", read_manifest(copy) | {"format": 2})
    with pytest.raises(UserError, match="format 2"):
        load_set(copy, "train")
