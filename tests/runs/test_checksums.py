"""A run whose files have changed is refused, whoever opens it."""

import hashlib
import json
import os
import shutil

import pytest

from promptrig import files, load_run
from promptrig.compare import compare
from promptrig.errors import UserError
from promptrig.files import read_json, write_json
from promptrig.record import RunRecord
from promptrig.runs.folder import SEEN, RunFolder, holds_only_a_run, seal
from support.engine import SOURCES, TARGETS, prepare, run, spec_of

FILES = ("predictions.jsonl", "history.jsonl", "weights.safetensors")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = prepare(folder / "data", list(zip(SOURCES, TARGETS, strict=True)))
    return run(spec_of("bart", "lora", epochs=1), data, folder / "run").path


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def flip_a_bit(path):
    """The file keeps its size and its time."""
    stat, content = path.stat(), bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_the_checksums_are_those_of_sha256sum(trained):
    record = read_json(trained / "run.json")
    assert record["format"] == 3 and record["checksums"].keys() == {
        *FILES,
        SEEN,
        "run.json",
        "outputs.untuned.jsonl",
    }
    for name in FILES:
        digest = hashlib.sha256((trained / name).read_bytes()).hexdigest()
        assert record["checksums"][name] == digest


@pytest.mark.parametrize("name", FILES)
def test_a_changed_file_is_neither_scored_nor_loaded_and_can_be_replaced(name, trained, copy):
    flip_a_bit(copy / name)
    for use in (lambda: load_run(copy, "cpu"), lambda: compare(str(trained), str(copy))):
        with pytest.raises(UserError, match=f"{name} is damaged or was edited"):
            use()
    assert holds_only_a_run(copy)


def test_a_file_that_changes_after_it_was_checked_is_read_again(copy, monkeypatch):
    monkeypatch.setattr(files, "SETTLED_SECONDS", 0)
    RunFolder.open(copy)
    with (copy / "predictions.jsonl").open("a") as stream:
        stream.write("{}\n")
    with pytest.raises(UserError, match="was edited"):
        RunFolder.open(copy)


EDITS = {
    "a score": lambda record: record["validation"].update(rouge2=100.0),
    "a setting": lambda record: record["config"].update(num_beams=7),
    "a checksum": lambda record: record["checksums"].pop("predictions.jsonl"),
    "all checksums": lambda record: record.pop("checksums"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_changed_record_is_refused(edit, copy):
    EDITS[edit](record := read_json(copy / "run.json"))
    write_json(copy / "run.json", record)
    with pytest.raises(UserError, match=r"run\.json is damaged"):
        RunFolder.open(copy)


def test_a_run_still_predicts_without_its_test_data_and_with_notes_beside_it(trained, copy):
    (copy / "predictions.jsonl").unlink()
    (copy / "history.jsonl").unlink()
    (copy / "NOTES.md").write_text("Our best.")
    (copy / "run.json").write_text(json.dumps(read_json(copy / "run.json"), sort_keys=True))
    expected = [row["prediction"] for row in RunFolder.open(trained).predictions()]
    assert load_run(copy, "cpu").generate(SOURCES) == expected
    assert not holds_only_a_run(copy)


def test_any_file_that_a_run_writes_is_covered(copy):
    write_json(more := copy / "labels.json", ["yes", "no"])
    seal(copy, RunRecord(**read_json(copy / "run.json"), by_size={2: 0.5, 10: float("nan")}))
    assert RunFolder.open(copy).record.metrics and holds_only_a_run(copy)
    more.unlink()
    with pytest.raises(UserError, match=r"it has no labels\.json"):
        RunFolder.open(copy)


def test_weights_that_the_run_did_not_write_are_refused(trained, copy):
    (copy / "weights.safetensors").unlink()
    seal(copy, RunRecord(**read_json(copy / "run.json")))
    shutil.copy(trained / "weights.safetensors", copy)
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        RunFolder.open(copy)
    assert RunFolder.open(copy, weights=False).predictions()
