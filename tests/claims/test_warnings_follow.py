"""A run's warning stands wherever its score does."""

import csv
import io

import pytest

from promptrig.files import read_json
from promptrig.report import spc
from promptrig.report.html import web_page
from promptrig.report.page import read_page
from promptrig.report.render import claims_csv
from promptrig.tracking import mirror
from support.studies import Study

FAILED = "No better than the untuned model: rouge2 10.00 against 12.00 on 200 test examples."
IMPROVING = "Validation was still improving at the end: its cross-entropy fell. Try more epochs."


def built(folder, warning, **settings):
    study = Study(folder)
    for seed in range(3):
        study.add("finetune", range(180 + seed), seed=seed)
        study.add("spc_finetune", range(20 + seed), seed=seed, **settings)
    study.runs[3].record.warnings = [warning]
    study.write("spc_table2", spc.methods_table)
    return study, read_page(folder / "pages/spc_table2.json")


def test_one_failed_seed_marks_its_cells_and_its_verdict(tmp_path):
    study, page = built(tmp_path, FAILED)
    text = (tmp_path / "tables/spc_table2.md").read_text()
    rows = {line.split("|")[1].strip(): line for line in text.splitlines() if line[:1] == "|"}
    # Both scores, and both gains.
    assert (rows["SPC+Finetune"].count("(a)"), rows["Finetune"].count("(a)")) == (4, 0)
    footnote = "Warning (a): No better than the untuned model: qrecc-spc_finetune-1 (rouge2 10.00"
    assert footnote in text
    assert "It rests on failed runs" in text and "contradicted" not in text
    assert r"\textsuperscript{a}" in (tmp_path / "tables/spc_table2.tex").read_text()
    listed = read_json(tmp_path / "tables/spc_table2.json")["warnings"]
    assert {(each["row"], each["warning"]) for each in listed} == {("spc_finetune", FAILED)}

    line = next(csv.DictReader(io.StringIO(claims_csv(page.sheet.verdicts))))
    assert (line["verdict"], line["seeds"]) == ("no evidence", "0 1 2")
    unknown = ("low", "high", "excludes_paper", "within_margin", "seeds_needed")
    assert float(line["effect"]) == -80 and [line[key] for key in unknown] == [""] * 5
    assert "qrecc-spc_finetune-1" in line["note"]
    html = web_page([page], "small")
    assert footnote in html and FAILED in html and "Resting on failed runs" in html
    assert not page.differences or "finetune-1" not in page.differences[0].names
    assert mirror.run_tags(study.runs[3].record, True)["warnings"] == FAILED
    assert "warnings" not in mirror.run_tags(study.runs[2].record, True)


def test_the_cost_table_marks_the_figures_that_depend_on_levelling_off(tmp_path):
    study = built(tmp_path, IMPROVING)[0]
    study.write("spc_cost", spc.cost)
    text = (tmp_path / "tables/spc_cost.md").read_text()
    rows = {line.split("|")[1].strip(): line for line in text.splitlines() if line[:1] == "|"}
    assert (rows["SPC+Finetune"].count("(g)"), rows["Finetune"].count("(g)")) == (2, 0)
    listed = read_json(tmp_path / "tables/spc_cost.json")["warnings"]
    assert [(each["row"], each["column"]) for each in listed] == [
        ("spc_finetune", "epochs"),
        ("spc_finetune", "effective_flop"),
    ]


def test_a_run_that_was_still_improving_has_not_failed(tmp_path):
    verdict = built(tmp_path, IMPROVING)[1].sheet.verdicts[0]
    assert verdict.headline
    assert verdict.reading == "contradicted over 3 seeds" and "still improving" in verdict.caveat


@pytest.mark.parametrize(
    ("settings", "note"),
    [
        ({"spc_weight": 0.01}, "weight is 0.01 for spc_finetune. The paper's is 1."),
        ({"spc_weight": 1, "spc_shuffled": True}, "inputs were shuffled for spc_finetune."),
        ({"spc_weight": 1, "joint_clipping": True}, "clipped together with the method's"),
    ],
)
def test_a_table_says_where_spc_is_not_the_papers(tmp_path, settings, note):
    built(tmp_path, IMPROVING, spc=True, **settings)
    assert note in (tmp_path / "tables/spc_table2.md").read_text()
