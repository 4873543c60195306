"""The verdicts of tools/findings, from stored scores."""

import shutil

import pytest
import yaml

from promptrig.report.page import read_page
from promptrig.report.spc import methods_table
from support.checkout import ROOT
from support.studies import Study
from tools.findings.declaration import Declaration
from tools.findings.results import Finding, paired_curves, pilot_summary, write_results
from tools.findings.store import Store, StoredRun

CLAIM = "spc_helps_prompt_qrecc"
# By seed, how many of 200 examples each method gets right.
RIGHT = {"prompt_vocab": (60, 64, 62), "spc_prompt_vocab": (140, 142, 146)}


def stored(folder, seeds=3):
    claim = {"name": CLAIM, "seeds": 3, "margin": 1, "threads": 1, "params": {}}
    (folder / "study.yaml").write_text(yaml.safe_dump({"claims": [claim]}))
    declaration, study = Declaration.open(folder), Study(folder, group_size=4)
    store = Store(folder, declaration, declaration.claims[0])
    for seed in range(seeds):
        for method, counts in RIGHT.items():
            study.add(method, range(counts[seed]), seed=seed)
        runs = [StoredRun.of(run, "rouge2") for run in study.runs[-2:]]
        runs[1].curve[1] = (2, 2 + seed)
        store.add_seed(seed, runs, "abc", control=False)
    return store, study


def test_stored_scores_give_the_tables_own_verdict(tmp_path):
    store, study = stored(tmp_path)
    study.write("spc_table2", methods_table)
    verdicts = read_page(tmp_path / "pages/spc_table2.json").sheet.verdicts
    theirs = next(each for each in verdicts if each.claim == CLAIM)
    ours = Finding(store, claims=theirs.claims).verdict()
    assert ours.effect.value == pytest.approx((80 + 78 + 84) / 3 / 2)
    assert (ours.word, ours.effect, ours.paper) == (theirs.word, theirs.effect, theirs.paper)


def test_no_effect_is_shown_before_the_last_seed(tmp_path):
    verdict = Finding(stored(tmp_path, seeds=2)[0], claims=1).verdict()
    assert (verdict.word, verdict.effect) == ("no evidence", None)
    assert verdict.why_none == "It awaits all its 3 seeds, and has 2."


def test_the_curve_is_spc_minus_the_same_seed_without_it(tmp_path):
    steps, gaps = paired_curves(Finding(stored(tmp_path)[0], claims=1))
    assert (steps, gaps.tolist()) == ([0, 2], [[0, 0], [0, 1], [0, 2]])


def test_a_pilot_foretells_the_corrected_t_interval():
    scores = [{"plain": 50, "spc": 50 + gap} for gap in (-2, 0, 2)]
    # The t table has 2.981 for 11 degrees of freedom at 98.75%, and 2.981 * 2 / sqrt(12) is 1.72.
    assert "deviation 2.00. With 12 seeds, that alone gives 1.72" in pilot_summary(scores, 12, 4)


def test_the_minutes_leave_out_a_runs_wait_to_be_resumed(tmp_path):
    (tmp_path / "README.md").write_text("<!-- generated: provenance -->\n<!-- end -->\n")
    write_results([Finding(stored(tmp_path, seeds=2)[0], claims=1)], tmp_path)
    # Each of the four runs worked for 63 of the 90 seconds between its start and its end.
    assert "| 2 of 3 | 4 |" in (tmp_path / "README.md").read_text()


def test_the_recorded_findings_follow_from_the_recorded_scores(tmp_path):
    recorded = ROOT / "docs/findings"
    folder = shutil.copytree(recorded, tmp_path / "findings")
    declaration = Declaration.open(folder)
    stores = [Store(folder, declaration, each) for each in declaration.claims]
    write_results([Finding(store, len(stores)) for store in stores], folder)
    for name in ("claims.csv", "README.md"):
        assert (folder / name).read_text() == (recorded / name).read_text()
