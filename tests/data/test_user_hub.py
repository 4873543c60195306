"""A hub data set as a task of the user's own."""

import shutil

import datasets
import pytest

from promptrig.data import user
from promptrig.data.prepared import SPLITS, read_manifest, read_split
from promptrig.errors import UserError
from promptrig.specs import OwnDataSpec

NAME = "team/reviews"
FEATURES = datasets.Features(
    {"Text": datasets.Value("string"), "label": datasets.ClassLabel(names=["bad", "good"])}
)


def reviews(prefix, labels):
    columns = {"Text": [f"{prefix}{at}" for at in range(len(labels))], "label": labels}
    return datasets.Dataset.from_dict(columns, FEATURES).data.table


def prepare(project, **fields):
    user.prepare(OwnDataSpec(hub=NAME, source=("text",), target="label", **fields), project / "out")
    rows = {split: read_split(project / "out", split) for split in SPLITS}
    splits = {split: {row["source"]: row["target"] for row in rows[split]} for split in SPLITS}
    return splits, read_manifest(project / "out")


def test_the_hubs_splits_are_kept_and_class_numbers_become_words(project, publish):
    given = {name: reviews(name, [0, 1]) for name in ("train", "dev", "test", "extra")}
    publish(NAME, given, "short")
    splits, manifest = prepare(project, hub_config="short")
    assert splits["validation"] == {"dev0": "bad", "dev1": "good"}
    assert splits["test"] == {"test0": "bad", "test1": "good"}
    assert manifest["notes"] == ["These splits of team/reviews/short are not used: extra."]


def test_a_test_split_with_secret_labels_is_replaced_and_that_is_said(project, publish):
    publish(NAME, {"train": reviews("train", [0, 1] * 10), "test": reviews("test", [-1] * 3)})
    splits, manifest = prepare(project)
    assert [len(splits[split]) for split in SPLITS] == [16, 2, 2]
    assert manifest["dropped"] == {"empty source or target": 3}
    assert "team/reviews test has no targets, so that split is drawn." in manifest["notes"]


def test_a_data_set_with_no_training_split_is_refused(project, publish):
    publish(NAME, {"one": reviews("a", [0]), "two": reviews("b", [0])})
    with pytest.raises(UserError, match="no split named train, only one, two"):
        prepare(project)


def test_a_data_set_out_of_reach_is_one_message(project, publish):
    with pytest.raises(UserError, match="Cannot load the data set team/reviews"):
        prepare(project)
    assert not (project / "out").exists()


def test_offline_only_the_pinned_revision_is_taken_from_the_cache(project, publish):
    publish(NAME, {"train": reviews("train", [0, 1] * 10)})
    expected, _ = prepare(project)
    # Turn the folder's cache into that of a download, and take the folder away.
    shutil.rmtree(project / NAME)
    cached = next((project / "cache").rglob("dataset_info.json")).parent
    (downloaded := project / "cache/team___reviews/default/0.0.0").mkdir(parents=True)
    cached.rename(downloaded / ("a" * 40))

    for revision in ("a" * 40, None):
        splits, manifest = prepare(project, hub_revision=revision)
        assert (splits, manifest["inputs"]) == (expected, {NAME: "a" * 40})
    with pytest.raises(UserError, match=f"revision {'b' * 40} .* cache is revision {'a' * 40}"):
        prepare(project, hub_revision="b" * 40)
