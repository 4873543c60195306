"""tools/record.py, on a study that is built target by target."""

import pytest

from promptrig.errors import UserError
from promptrig.files import read_json, write_json
from promptrig.report import analogy, figures, spc
from promptrig.report.inputs import Inputs
from promptrig.report.page import provenance
from promptrig.report.writing import write_table
from support.studies import Study
from tools.record import record

PARTS = ("missing", "provenance")
PAGE = "".join(f"My prose.\n<!-- generated: {part} -->\nstale\n<!-- end -->\n" for part in PARTS)


@pytest.fixture
def docs(tmp_path):
    ((folder := tmp_path / "docs") / "results").mkdir(parents=True)
    (folder / "results/README.md").write_text(PAGE)
    return folder


def study(folder, profile="small", **settings):
    made = Study(folder, profile=profile, source="A secret sentence")
    return made.add("finetune", range(50), **settings).add("spc_finetune", range(150), "A secret")


def everything(docs):
    return {path: path.read_bytes() for path in docs.rglob("*") if path.is_file()}


def test_each_target_is_added_to_those_recorded_before(tmp_path, docs):
    params = {"data_dir": str(tmp_path / "corpora")}
    record(study(tmp_path / "a").write("spc_table2", spc.methods_table, params), docs)
    assert "`spc_figure2`" in (docs / "results/README.md").read_text()
    figure = study(tmp_path / "b").write("spc_figure2", figures.ablation)
    assert record(figure, docs) == ["spc_figure2"]
    page = (docs / "results/README.md").read_text()
    assert page.count("My prose.") == len(PARTS) and "stale" not in page
    assert "`spc_table3`" in page and "`spc_figure2`" not in page
    assert (docs / "results/tables/claims.md").read_text().count("supported in this run only") == 1
    assert "](tables/spc_figure2.md)" in page
    assert (docs / "results/figures/spc_figure2.png").read_bytes().startswith(b"\x89PNG")
    assert "spc_helps_finetune_qrecc,supported," in (docs / "results/tables/claims.csv").read_text()
    origin = read_json(docs / "results/provenance/spc_table2.json")
    assert (origin["command"], origin["run_seconds"]) == ("dvc repro spc_table2", 126)
    before = everything(docs)
    assert not any(b"secret" in text or bytes(tmp_path) in text for text in before.values())
    record(figure, docs)
    assert everything(docs) == before


def test_phrases_of_the_corpus_stay_behind(tmp_path, docs):
    manifest = {"format": 1, "description": "Trees", "notes": [], "counts": {"clusters": 1}}
    manifest |= {"examples": [[["a secret", "of a secret"]]], "patterns": [["+ of", 50.0]]}
    write_json(tmp_path / "data/manifest.json", manifest)
    inputs = Inputs("analogy_clusters", "small", data=tmp_path / "data")
    write_table(analogy.clusters(inputs), inputs, provenance(inputs, "", "", {}), tmp_path)
    assert "secret" in (tmp_path / "tables/analogy_clusters.csv").read_text()
    record(tmp_path, docs)
    assert "clusters,count,1" in (docs / "results/tables/analogy_clusters.csv").read_text()
    assert not any(b"secret" in text for text in everything(docs).values())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"profile": "demo"}, "no evidence"),
        ({"profile": "paper"}, "mix paper and small"),
        ({"backbone": "/home/me/model"}, "/home/me/model, a path"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, docs, settings, message):
    record(study(tmp_path / "a").write("spc_table2", spc.methods_table), docs)
    results = study(tmp_path / "b", **settings).write("spc_table2", spc.methods_table, {"a": 1})
    before = everything(docs)
    with pytest.raises(UserError, match=message):
        record(results, docs)
    assert everything(docs) == before


def test_a_folder_without_tables_is_refused(tmp_path, docs):
    with pytest.raises(UserError, match="has no table"):
        record(tmp_path, docs)
