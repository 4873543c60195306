"""The declared claims on the papers' own numbers, and the rules on planted truths."""

import numpy as np
import pytest

from promptrig.claims.rules import Greater, LastIsNotBest, NarrowerGap, Varies
from promptrig.claims.verdicts import bounds, effect_of
from promptrig.evaluation.intervals import GRADED, measure
from promptrig.evaluation.metrics import Score
from promptrig.report import spc
from promptrig.report.own import own_task
from promptrig.report.writing import judge
from promptrig.studies import paper_claims, published
from support.studies import Study

CLAIMS = {claim.name: claim for claim in paper_claims()}
PROMPT = "spc_helps_prompt_qrecc"
# Worked out from the papers' tables, without the rules.
IN_THE_PAPERS = {
    "spc_helps_finetune_qrecc": 75.40 - 74.93,
    "spc_helps_prefix_qrecc": 73.33 - 72.08,
    "spc_helps_prompt_qrecc": 72.84 - 67.13,
    "spc_steadies_start_qrecc": (2.40 + 1.26) / 2 - (0.56 + 1.98) / 2,
    "decoder_prefix_wins_qrecc": 72.08 - 55.10,
    "spc_helps_finetune_xsum": 20.82 - 20.66,
    "spc_helps_prefix_xsum": 18.88 - 18.81,
    "spc_helps_prompt_xsum": 17.91 - 16.66,
    "spc_steadies_start_xsum": (0.58 + 0.33) / 2 - (0.22 + 0.89) / 2,
    "decoder_prefix_wins_xsum": 18.81 - 12.47,
    "spc_transfers_best_across_domains": (309.24 - 317.69) / 20,
    "spc_helps_paraphrase": (3.75 + 0.16 + 10.83 + 7.33 + 1.33 + 1.42 + 10.51 + 6.85) / 8,
    "spc_transfers_best_across_tasks": (-0.15 + 7.83 + 10.00 + 0.97) / 4,
    "any_term_generalises_best": 44.4 - 12.0,
    "bart_generalises_better": 44.4 - 4.2,
    "four_layers_beat_all": 44.4 - 11.7,
    "bare_template_fails": 5 - 0.0,
}


def effect_in_the_paper(name, cells=()):
    claim = CLAIMS[name]
    values = {key: float(text) for key, text in published(claim.table).items()}
    return effect_of(claim.rule.alternatives([]), values | dict(cells))


@pytest.mark.parametrize("name", IN_THE_PAPERS)
def test_the_declared_cells_give_the_papers_own_effects(name):
    assert effect_in_the_paper(name) == pytest.approx(IN_THE_PAPERS[name])


def test_a_claim_that_fails_on_the_paper_s_own_numbers_says_so():
    failing = {name for name in IN_THE_PAPERS if effect_in_the_paper(name) < 0}
    assert failing == {"spc_steadies_start_xsum", "spc_transfers_best_across_domains"}
    assert all(CLAIMS[name].remark for name in failing)
    outlier = {("technology/prefix_dec_vocab", "entertainment/rouge2"): 21.09}
    assert effect_in_the_paper("spc_transfers_best_across_domains", cells=outlier) > 0


def verdicts(study, target="spc_table2", builder=spc.methods_table):
    inputs = study.inputs(target)
    return {each.claim: each for each in judge(builder(inputs), inputs)}


def twins(folder, lead, seeds, **settings):
    study = Study(folder, profile=settings.pop("profile", "small"))
    for seed in seeds:
        study.add("prompt_vocab", range(100 + seed), seed=seed, **settings)
        study.add("spc_prompt_vocab", range(100 + lead + 2 * seed), seed=seed, **settings)
    return study


@pytest.mark.parametrize(
    ("lead", "word"), [(60, "supported"), (-60, "contradicted"), (2, "inconclusive")]
)
def test_a_verdict_follows_the_effect_and_only_several_seeds_make_a_headline(tmp_path, lead, word):
    one, three = (verdicts(twins(tmp_path, lead, range(n)))[PROMPT] for n in (1, 3))
    assert (one.reading, one.headline) == (f"{word} in this run only", False)
    assert (three.reading, three.headline) == (f"{word} over 3 seeds", True)
    assert three.effect.value == pytest.approx((lead + 1) / 2)


def test_a_lead_that_holds_alone_may_not_survive_the_other_claims(tmp_path):
    study = twins(tmp_path / "paper", 7, [0])
    cells = spc.methods_table(study.inputs("spc_table2")).cells
    # The claim is about ROUGE-2, so that gain has its level. ROUGE-L is the same here.
    lows = [cells["spc_prompt_vocab", f"gain_{metric}"].low for metric in ("rouge2", "rougeL")]
    assert lows[0] < 0 < lows[1]
    assert verdicts(study)[PROMPT].word == "inconclusive"
    mine = twins(tmp_path / "own", 7, [0], paper="own", task="mine", profile="demo")
    (verdict,) = verdicts(mine, "mine", own_task).values()
    assert (verdict.word, verdict.confidence, verdict.basis.unlike_paper) == ("supported", 95, "")


def test_only_seeds_that_both_methods_have_count(tmp_path):
    study = twins(tmp_path, 60, [0]).add("spc_prompt_vocab", [], seed=1)
    verdict = verdicts(study)[PROMPT]
    assert (verdict.seeds, verdict.effect.value, verdict.headline) == ((0,), 30, False)
    apart = Study(tmp_path).add("prompt_vocab", [1]).add("spc_prompt_vocab", [1], seed=1)
    assert "no seed in common" in verdicts(apart)[PROMPT].why_none


def test_the_demo_and_absent_methods_are_no_evidence(tmp_path):
    found = verdicts(twins(tmp_path, 60, range(3), profile="demo"))
    assert {each.reading for each in found.values()} == {"no evidence"}
    assert "spc_finetune, finetune" in found["spc_helps_finetune_qrecc"].why_none


def test_a_verdict_says_where_it_is_not_the_paper_s(tmp_path):
    small = verdicts(twins(tmp_path, 0, [0]))[PROMPT].basis
    assert (small.backbone, small.size) == (
        "facebook/bart-base",
        "1,600 training, 200 test examples",
    )
    assert "facebook/bart-large" in small.unlike_paper and "all of QReCC" in small.unlike_paper
    study = twins(tmp_path, 0, [0], profile="paper", backbone="facebook/bart-large")
    assert verdicts(study)[PROMPT].basis.unlike_in == "Not the paper's data."
    for run in study.runs:
        run.record.data.rows["train"] = 57000
    assert verdicts(study)[PROMPT].basis.unlike_in == ""


BEST = Greater(more=("a", "x"), less=("{rival}", "x"), for_each={"rival": ["b", "c", "d"]})
GAP = NarrowerGap(
    kind="narrower_gap", wide=(("a", "x"), ("b", "x")), narrow=(("c", "x"), ("d", "x"))
)
VARIES = Varies(kind="varies", column="x", by=1)
LAST = LastIsNotBest(kind="last_is_not_best", column="x")


@pytest.mark.parametrize(
    ("rule", "truths", "effect", "side"),
    [
        (BEST, (60, 50, 52, 40), 8, 1),
        (BEST, (60, 20, 20, 68), -8, -1),
        (BEST, (50, 50, 50, 50), 0, 0),
        (GAP, (40, 55, 52, 50), 13, 1),
        (GAP, (50, 50, 40, 52), -12, -1),
        (GAP, (50, 50, 50, 50), 0, 0),
        (VARIES, (50, 58, 47, 50), 10, 1),
        (VARIES, (50, 51, 50, 51), 0, 0),
        (LAST, (40, 58, 45, 50), 8, 1),
        (LAST, (40, 42, 41, 50), -8, -1),
        (LAST, (50, 50, 50, 50), 0, 0),
    ],
)
def test_a_rule_finds_a_planted_effect_and_invents_none(rule, truths, effect, side):
    rng, cells = np.random.default_rng(0), [(row, "x") for row in "abcd"]
    alternatives, found = rule.alternatives(list("abcd")), []
    assert effect_of(alternatives, dict(zip(cells, truths, strict=True))) == effect
    for _ in range(40 if side else 300):
        rows = rng.normal(truths, 10, (100, 4)).T
        estimates = (measure([Score(r.mean(), r)], [0], "", range(100), GRADED) for r in rows)
        low, high = bounds(alternatives, dict(zip(cells, estimates, strict=True)), 0.05)
        found.append(1 if low > 0 else -1 if high < 0 else 0)
    assert found.count(side) > 0.93 * len(found)
