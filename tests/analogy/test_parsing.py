"""Trees, the parse and mining stages, and the commands."""

import gzip
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from promptrig.analogy.definition import is_analogy
from promptrig.analogy.mining import mine_corpus
from promptrig.analogy.parsing import extract_phrases, parse_corpus, read_trees
from promptrig.analogy.sources import local_files
from promptrig.analogy.store import load_set, read_manifest
from promptrig.cli.analogy import app
from promptrig.errors import UserError
from promptrig.files import folder_hash, read_json
from promptrig.specs import AnalogySplitSpec, PhraseSpec

TREEBANK = """\
( (S (NP-SBJ-1 (DT The) (NN barge) (PRN (-LRB- -LRB-) (CD 1\\/2) (-RRB- -RRB-)))
     (VP (VBD was)
         (VP (VBN sold) (NP (-NONE- *-1))))
     (. .)))

( (CODE <TURN 2>))
"""
MILL, BARGE = (f"(PP (IN of) (NP (DT the) (NN {noun})))\n" for noun in ("mill", "barge"))
MINED = "of the barge\tof the mill\tthe barge\tthe mill\n"
FOLDER = PhraseSpec(origin="folder", data_dir="data")


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_phrases_are_constituents_without_traces_or_codes():
    found = extract_phrases(read_trees(TREEBANK), 2, 6)
    assert found.phrases == {"( 1/2 )", "The barge ( 1/2 )", "was sold"}
    assert extract_phrases(read_trees(TREEBANK), 3, 4).phrases == {"( 1/2 )"}


@pytest.mark.parametrize(
    "broken",
    ["(S (NP (DT a) (NN b)\n", "(NP (DT a)))\n", "(())\n", "(X " * 2000 + "a" + ")" * 2000 + "\n"],
    ids=range(4),
)
def test_a_broken_tree_is_counted_and_costs_no_other(broken):
    found = extract_phrases(read_trees(MILL + broken + BARGE), 2, 6)
    assert (found.sentences, found.unparsed) == (3, 1)
    assert found.phrases == {"the mill", "of the mill", "the barge", "of the barge"}


@pytest.mark.parametrize(
    "brackets", [("(( ()", "() ))"), ("(-LRB- ()", "(-RRB- ))"), ("(PUNCT ()", "(PUNCT ))")]
)
def test_unescaped_brackets_are_words(brackets, tmp_path):
    tree = "(NP (NP (DT the) (NN {})) (PRN {} (NP (NN oak)) {}))\n"
    text = "".join(tree.format(noun, *brackets) for noun in ("table", "chair"))
    mined = command("mine", write(tmp_path / "raw.trees", text)).stdout
    assert mined == "the chair\tthe chair ( oak )\tthe table\tthe table ( oak )\n"


@pytest.mark.parametrize("word", ["f(x)", "(x)", "()", "word(s)", "(a)b", ":-(", ":-)"])
def test_a_tree_with_brackets_inside_a_word_is_counted_and_gives_no_phrase(word):
    odd = f"(NP (DT the) (JJ odd) (NN {word}))\n"
    found = extract_phrases(read_trees(odd + MILL + BARGE + "(X (A a) (B b) (SYM :)))\n"), 2, 6)
    assert (found.sentences, found.unparsed) == (4, 2)
    assert found.phrases == {"the mill", "of the mill", "the barge", "of the barge"}


@pytest.mark.parametrize(
    "tree",
    ["(VP (VB go) (RB on) (NP ))", "(VP go (RB on))", "(VP(VB go)(RB on))", "( (VP go on) )"],
)
def test_empty_nodes_and_other_layouts_are_no_brackets_of_the_text(tree):
    assert extract_phrases(read_trees(tree), 2, 6).phrases == {"go on"}


def test_masc_gives_phrases_without_traces_or_codes(real_data):
    texts = [path.read_text(encoding="utf-8") for path in sorted(real_data.glob("masc/*.mrg"))]
    found = extract_phrases((tree for text in texts for tree in read_trees(text)), 2, 6)
    assert found.sentences == 737
    assert found.unparsed <= sum(text.count("(CODE") for text in texts)
    assert len(found.phrases) > 4000
    assert any("(" in phrase for phrase in found.phrases)
    assert not [text for text in found.phrases if re.search(r"\*|-[LR][RSC]B-|-NONE-|LU_", text)]


@pytest.mark.slow
def test_newstest2011_gives_the_papers_scale(real_data, tmp_path):
    parse_corpus(PhraseSpec(origin="folder", data_dir=str(real_data)), tmp_path / "phrases")
    mine_corpus(tmp_path / "phrases", tmp_path / "mined")
    manifest = read_manifest(tmp_path / "mined")
    assert (manifest["counts"]["sentences"], manifest["counts"]["unparsed"]) == (3003, 0)
    assert manifest["counts"]["analogies"] == pytest.approx(1_440_000, rel=0.01)
    assert manifest["patterns"][0] == ["+ of", pytest.approx(53, abs=0.5)]
    assert all(map(is_analogy, load_set(tmp_path / "mined", "analogies")[::29]))


def test_the_stages_read_a_folders_trees_and_account_for_them(project):
    files = [
        write(project / "data/wmt/a.trees", "\ufeff" + MILL.replace("\n", "\r\n") + "(S (X\n"),
        write(project / "data/wmt/b.trees.gz", gzip.compress(BARGE.encode())),
    ]
    write(project / "data/wmt/a.en", "Trees win over text.\n")
    assert local_files(FOLDER) == files
    parse_corpus(FOLDER, project / "phrases")
    mine_corpus(project / "phrases", project / "mined")
    manifest = read_json(project / "mined/manifest.json")
    counts = {"sentences": 3, "unparsed": 1, "phrases": 4, "clusters": 2, "analogies": 1}
    assert manifest["counts"] == counts
    assert manifest["description"] == "the trees in a.trees and 1 more"
    assert manifest["notes"] == ["1 of 3 sentences have no usable tree, and gave no phrases."]
    assert (manifest["cluster_sizes"], manifest["patterns"]) == ({"2": 2}, [["+ of", 100]])
    [[first, second]] = manifest["examples"]
    assert is_analogy(first + second)


@pytest.mark.parametrize(
    ("name", "message"), [("a.txt", "neither trees"), ("a.trees", "no phrase of 2 to 6 words")]
)
def test_a_folder_without_phrases_is_refused_and_leaves_no_output(project, name, message):
    write(project / "data/wmt" / name, "Only text.\n")
    with pytest.raises(UserError, match=message):
        parse_corpus(FOLDER, project / "phrases")
    assert [path.name for path in project.iterdir()] == ["data"]


def test_local_files_follow_what_a_stage_reads(project):
    text, weights = write(project / "data/wmt/a.en", "Text"), write(project / "model/w.bin", "0")
    sentences, own = (
        write(project / "data/tatoeba/sentences.txt.gz", ""),
        write(project / "sa.tsv", ""),
    )
    assert local_files(FOLDER) == [text]
    assert local_files(PhraseSpec(origin="download", parser="model")) == [weights]
    assert local_files(AnalogySplitSpec(origin="folder", data_dir="data")) == [sentences]
    assert local_files(AnalogySplitSpec(origin="download", sentences_file="sa.tsv")) == [own]
    assert local_files(AnalogySplitSpec(origin="download")) == []


def test_another_process_mines_the_same_bytes(mined_sample, tmp_path):
    code = "import sys, pathlib; from promptrig.analogy.mining import mine_corpus; "
    code += "mine_corpus(*map(pathlib.Path, sys.argv[1:]))"
    arguments = [sys.executable, "-c", code, mined_sample.parent / "phrases", tmp_path / "mined"]
    subprocess.run(arguments, check=True)
    assert folder_hash(tmp_path / "mined") == folder_hash(mined_sample)


def test_the_plan_and_the_help_import_nothing_heavy():
    code = "import sys, promptrig.analogy.sources, promptrig.cli.analogy; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "nltk", "torch", "scipy"} & set(loaded)


@pytest.mark.parametrize(
    "content",
    [MILL + BARGE, "the mill\r\n\r\nof  the mill\r\nthe barge\r\nof the barge\r\n(so) (it goes)"],
)
def test_mine_writes_tsv_from_trees_or_text(tmp_path, content):
    result = command("mine", write(tmp_path / "input", content))
    assert (result.exit_code, result.stdout) == (0, MINED)
    assert "1 analogies" in result.stderr


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "Cannot read"),
        (" \n", [], "is empty"),
        ("(S (NP (DT a)\n", [], "usable tree"),
        (MILL, ["--parser", "model"], "needs no parser"),
        (MILL, ["--shortest", "7"], "exceeds the longest"),
    ],
)
def test_mine_names_the_fault(tmp_path, content, options, message):
    path = write(tmp_path / "input", content) if content else tmp_path / "missing"
    error = command("mine", path, *options).exception
    assert isinstance(error, UserError)
    assert message in str(error)


def test_solve_prints_the_answer():
    assert command("solve", "I row.", "I don't row.", "We sail.").stdout == "We do n't sail .\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("x|y|z", "finds no D"), ("x| |z", "B is empty"), ("a|b|c|--run|none", "not a finished run")],
)
def test_solve_names_the_fault(project, arguments, message):
    error = command("solve", *arguments.split("|")).exception
    assert isinstance(error, UserError)
    assert message in str(error)


@pytest.mark.slow
def test_solve_names_its_limit_on_long_terms_within_a_cap_on_memory():
    """Without a trie of answers, these take 1.8 GB. Every word of A is in B or C, in order."""
    words = [f"w{n * n % 499}" for n in range(4000)]
    p, q, s, t = (" ".join(words[start::4]) for start in range(4))
    program = (
        "import resource, nltk, psutil; from promptrig.cli.main import main\n"
        "cap = psutil.Process().memory_info().vms + 400 * 2**20\n"
        "resource.setrlimit(resource.RLIMIT_AS, (cap, cap))\n"
        "resource.setrlimit(resource.RLIMIT_CPU, (60, 60))\n"
        "main()"
    )
    arguments = ["analogy", "solve", f"{p} {s}", f"{p} {t}", f"{q} {s}"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert done.returncode == 2 and b"its limit of 200,000 states" in done.stderr, done.stderr
