"""What the tests of the commands share."""

import csv
import json

from promptrig.data.user import read_rows
from promptrig.specs import OwnDataSpec

ROWS = [(f"ask {i} now", f"say {i}", f"g{i // 4}") for i in range(40)]
COLUMNS = ("--source", "q", "--target", "a")
QUICK = ("--epochs", 1, "--max-target-length", 8, "--num-beams", 2)


def write_csv(path, rows, header=("q", "a", "g")):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def scores(result):
    """The printed TSV, by metric and column."""
    assert result.code == 0, result.err
    (_, *names), *lines = (line.split("\t") for line in result.out.splitlines())
    return {metric: dict(zip(names, map(float, rest), strict=True)) for metric, *rest in lines}


def assert_refused(result, cause):
    assert (result.code, result.out) == (2, "")
    assert cause in result.err and result.err.count("Error:") == 1


def read_pairs(path, source, target, encoding=None):
    return read_rows(OwnDataSpec(file=str(path), source=source, target=target, encoding=encoding))
