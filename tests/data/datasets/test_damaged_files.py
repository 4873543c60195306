"""A missing, cut or corrupt file gives one message that names it, and no partial output."""

import gzip

import pytest

from promptrig.errors import UserError

# The last file that each data set reads, so that other rows are under way at the fault.
FILES = {
    "qrecc": "qrecc/qrecc_test.json",
    "xsum": "xsum/test.jsonl",
    "domains": "xsum/test.jsonl",
    "mrpc": "mrpc/msr_paraphrase_test.txt",
    "qqp": "qqp/dev.tsv",
}


def as_gzip(path, change):
    path.with_name(f"{path.name}.gz").write_bytes(change(gzip.compress(path.read_bytes())))
    path.unlink()


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + b"\xff\xfe" + content[middle + 2 :]


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "corrupt": lambda path: path.write_bytes(flipped(path.read_bytes())),
    "a web page": lambda path: path.write_text("<html>\n<p>Not found</p>\n</html>\n"),
    "empty": lambda path: path.write_bytes(b""),
    "cut gzip": lambda path: as_gzip(path, lambda content: content[:-40]),
    "corrupt gzip": lambda path: as_gzip(path, flipped),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_named_and_nothing_is_written(prepare, copy, project, name, damage):
    DAMAGE[damage](copy / FILES[name])
    with pytest.raises(UserError, match=FILES[name]) as refusal:
        prepare(name)
    assert "\n" not in str(refusal.value)
    assert [path.name for path in project.iterdir()] == ["copy"]


def test_a_failure_keeps_the_earlier_output(prepare, copy, project):
    prepare("xsum")
    before = {path: path.read_bytes() for path in (project / "out").iterdir()}
    with pytest.raises(UserError, match="has no test rows"):
        prepare("xsum", data_seed=1, test_rows=0)
    assert {path: path.read_bytes() for path in (project / "out").iterdir()} == before


def test_a_qqp_row_broken_across_lines_is_reported_with_its_line(prepare, copy):
    lines = (copy / "qqp/train.tsv").read_text().splitlines(keepends=True)
    lines.insert(3, "9\t1\t2\tWhy is this\nbroken?\tIs it?\t0\n")
    (copy / "qqp/train.tsv").write_text("".join(lines))
    with pytest.raises(UserError, match=r"train\.tsv, line 4 has 4 tab-separated fields, not 6"):
        prepare("qqp")


def test_a_label_that_is_not_0_or_1_is_refused(prepare, copy):
    with (copy / "qqp/dev.tsv").open("a") as stream:
        stream.write("9\t1\t2\ta\tb\tyes\n")
    with pytest.raises(UserError, match=r"line 34: `is_duplicate` must be 0 or 1, not 'yes'"):
        prepare("qqp")


def test_bbc2004_is_never_taken_from_elsewhere(prepare):
    with pytest.raises(UserError, match="neither downloaded nor bundled"):
        prepare("domains", "sample", domain_corpus="bbc2004")
