"""Our copy of the papers' 359 numbers, against a separate transcription of them."""

import csv
import hashlib

import pytest

from promptrig.studies import published

# Each table's number of cells and their digest, computed from the transcription.
VERIFIED = {
    "spc_table2": (34, "93c63f39fc0e9a0b"),
    "spc_table3": (34, "8c29affc9da7aa4d"),
    "spc_table4": (150, "39f276dd4d19ad58"),
    "spc_table5": (16, "48780e2eee993de2"),
    "spc_table6": (24, "319f7bdda9364fd3"),
    "spc_table7": (15, "66bb690d78c5fd95"),
    "analogy_models": (24, "9e3aa3fb234e8cf4"),
    "analogy_positions": (30, "47c733544f434c6b"),
    "analogy_layers": (12, "9f404e77536d5ed0"),
    "analogy_templates": (12, "d3f3637da5df0802"),
    "analogy_statistics": (6, "96c90e081c5db49a"),
    "analogy_overlap": (2, "546cd4a0e78d1d8e"),
}


def digest(cells):
    lines = sorted(f"{row},{column},{value}" for (row, column), value in cells.items())
    return len(lines), hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


@pytest.mark.parametrize("table", VERIFIED)
def test_no_published_number_has_changed(table):
    assert digest(published(table)) == VERIFIED[table]


def test_each_cell_equals_the_transcription(real_data):
    """Where a digest differs, this names the cell."""
    if not (file := real_data.parent / "papers/published.csv").is_file():
        pytest.skip("needs the transcription, papers/published.csv, beside the real data sets")
    with file.open(encoding="utf-8", newline="") as stream:
        lines = csv.DictReader(stream)
        theirs = {(line["table"], line["row"], line["column"]): line["value"] for line in lines}
    ours = {(table, *key): value for table in VERIFIED for key, value in published(table).items()}
    assert len(theirs) == 359 and ours == theirs
