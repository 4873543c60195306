"""The table of data sets."""

import subprocess
import sys

import pytest

from promptrig.data.datasets import DATASETS, DatasetEntry, local_files
from promptrig.data.datasets.common import describe, input_file, json_lines, shuffled, write_splits
from promptrig.data.origins import existing_files
from promptrig.data.prepared import SPLITS, ReadLog
from promptrig.errors import UserError
from promptrig.files import write_jsonl
from promptrig.specs import DataSpec


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(UserError, match=r"no data set named qrec\. Did you mean qrecc"):
        local_files(DataSpec(name="qrec", origin="sample"))


def test_what_the_plan_imports_is_light():
    code = "import sys, promptrig.data.datasets, promptrig.data.user; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"datasets", "nltk", "numpy", "openpyxl", "pooch", "pyarrow"} & set(loaded)


def test_a_new_data_set_is_two_functions_and_one_entry(prepare, project, monkeypatch):
    def pairs(spec, log):
        for record in json_lines(input_file(spec, "words.jsonl", log)):
            log.read += 1
            word = record.text("word")
            row = {"id": word, "source": word, "target": word.upper(), "baseline": word}
            yield record.text("split"), row

    def prepare_words(spec, out):
        log = ReadLog(describe("Words", spec))
        with shuffled(pairs(spec, log), spec.data_seed, log) as rows:
            write_splits(out, rows, spec, log)

    def files(spec):
        return existing_files(spec.origin, spec.data_dir, ["words.jsonl"])

    entry = DatasetEntry("Words", prepare_words, files, "copy", "Copy the word")
    monkeypatch.setitem(DATASETS, "words", entry)
    write_jsonl(path := project / "copy/words.jsonl", [{"word": s, "split": s} for s in SPLITS])
    assert [row["target"] for row in prepare("words").test] == ["TEST"]
    assert local_files(DataSpec(name="words", origin="folder", data_dir="copy")) == [path]
