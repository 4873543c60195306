"""Every stage of the study, in one process and on tiny models."""

import csv
import gc
import re
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from mlflow import MlflowClient
from rouge_score.rouge_scorer import RougeScorer

from promptrig.errors import Diverged
from promptrig.plan.build import draw_up
from promptrig.report.page import read_page
from promptrig.runs.folder import RunFolder
from promptrig.scheduler.claim_targets import claim_target
from promptrig.stages.launch import run
from promptrig.studies import paper_claims, published
from support.checkout import ROOT, read_cells, set_params, shell
from support.requirements import require_programs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny_overrides):
    root = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_ROOT", str(root))
        patch.chdir(root)
        shutil.copy(ROOT / "tests/support/default_params.yaml", "params.yaml")
        extra = {"tasks": ["qrecc"], "methods": ["spc_prompt_vocab"], "seeds": [1]}
        set_params(root, overrides=tiny_overrides, extra_seeds=extra, shots=4)
        assert run(["plan"]) == 0
        draft = draw_up(Path("params.yaml"))
        for name, stage in draft.stages.items():
            assert run([stage.args.step, f"results/demo/plan/{name}.json"]) == 0, name
            # Each run ends with a collection, which need not walk the libraries' objects again.
            gc.freeze()
        gc.unfreeze()
    return root, draft


def cells(study, target):
    return read_cells(study[0] / f"results/demo/tables/{target}.csv")


def targets(study):
    return [name for name, stage in study[1].stages.items() if stage.args.step == "table"]


def test_every_published_cell_has_a_measured_value(study):
    for target in targets(study):
        ours = cells(study, target)
        for key, value in published(target).items():
            if target == "spc_figure2" and key not in ours:
                continue
            assert ours[key]["paper"] == value
            without_spc = (key[0].removeprefix("spc_"), key[1].removeprefix("gain_"))
            is_gain_over_nothing = key[1].startswith("gain_") and not float(
                ours[without_spc]["value"]
            )
            assert (ours[key]["value"] == "") == is_gain_over_nothing, (target, key)


def test_table_7_equals_the_paper(study):
    ours = cells(study, "spc_table7")
    assert len(ours) == 15
    for line in ours.values():
        digits = len(line["paper"].partition(".")[2])
        assert round(float(line["value"]), digits) == float(line["paper"])


def test_each_score_follows_from_the_predictions_of_its_own_runs(study):
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    origins = {
        ("spc_table2", "spc_prompt_vocab", "rougeL"): "runs/qrecc-spc_prompt_vocab-[01]",
        ("spc_table3", "untuned", "rougeL"): "runs/xsum-untuned-0",
        ("spc_table4", "sport/finetune", "sport/rougeL"): "runs/sport-finetune-0",
        ("spc_table4", "sport/finetune", "politics/rougeL"): "*/sport-finetune-0/*politics*",
        ("spc_table6", "xsum/qrecc/finetune", "zero_shot/rougeL"): "*/xsum-finetune-0/*-0_shot*",
        ("spc_table6", "xsum/qrecc/finetune", "few_shot/rougeL"): "*/xsum-finetune-0/*-4_shot*",
    }
    for (target, *key), pattern in origins.items():
        expected = fmean(
            100 * scorer.score(row["reference"], row["prediction"])["rougeL"].fmeasure
            for folder in (study[0] / "results/demo").glob(pattern)
            for row in RunFolder.open(folder).predictions()
        )
        assert float(cells(study, target)[tuple(key)]["value"]) == pytest.approx(expected, abs=1e-5)


def test_every_table_says_that_the_demo_is_no_evidence(study):
    for target in targets(study):
        for kind in ("md", "tex"):
            assert "no evidence" in (study[0] / f"results/demo/tables/{target}.{kind}").read_text()


def test_every_score_lies_within_an_interval_of_some_width(study):
    unscored = ("table1", "table7", "table8", "cost", "words", "examples")
    unscored += ("statistics", "lengths", "overlap", "clusters")
    scored = [target for target in targets(study) if not target.endswith(unscored)]
    assert len(scored) == 12
    for target in scored:
        for (row, column), line in cells(study, target).items():
            if line["value"] and column != "distance_margin":
                low, value, high = (float(line[key]) for key in ("low", "value", "high"))
                assert low <= value <= high and low < high, (target, row, column)


def test_baselines_and_analogies_are_scored_as_their_runs_scored_them(study):
    origins = {
        ("spc_table3", "first_sentence", "rouge2"): ("xsum-finetune-0", "baseline", "rouge2"),
        ("spc_table5", "qqp/always_same", "small/f1"): (
            "qqp-small-prompt_vocab-0",
            "baseline",
            "f1",
        ),
        ("analogy_positions", "sa/solver", "B"): ("analogy-term_d-0", "baseline", "sa/accuracy_B"),
        ("analogy_models", "sa/gpt2", "distance"): ("analogy-gpt2-0", "metrics", "sa/distance"),
    }
    for (target, *key), (name, section, metric) in origins.items():
        expected = getattr(RunFolder.open(study[0] / "results/demo/runs" / name).record, section)[
            metric
        ]
        assert expected > 0
        assert float(cells(study, target)[tuple(key)]["value"]) == pytest.approx(expected, abs=1e-5)


def test_every_claim_finds_its_cells_and_the_demo_decides_none(study):
    with (study[0] / "results/demo/tables/claims.csv").open() as stream:
        lines = list(csv.DictReader(stream))
    assert sorted(line["claim"] for line in lines) == sorted(c.name for c in paper_claims())
    for line in lines:
        assert (line["verdict"], line["seeds"]) == ("no evidence", "0")
        # Random models fail, and a difference of failed runs has no interval.
        assert abs(float(line["effect"])) <= 100 and line["low"] == line["high"] == ""
        assert "training" in line["size"]


def test_the_report_has_every_table_and_figure(study):
    page = (study[0] / "results/demo/report.html").read_text()
    assert re.findall('<article id="table-(.*?)"', page) == targets(study)
    assert page.count('<img src="data:image/svg+xml') == 3


def test_tables_count_analogies_and_not_the_questions_about_them(study):
    page = (study[0] / "results/demo/tables/analogy_positions.md").read_text()
    assert "64 train, 8 validation, 12 pa, 12 unseen, 12 sa." in page


def test_mlflow_has_exactly_one_run_for_each(study):
    root, draft = study
    client = MlflowClient(f"sqlite:///{root}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("promptrig").experiment_id])
    assert sorted(run.info.run_name for run in runs) == sorted(job.spec.name for job in draft.jobs)
    assert {run.info.status for run in runs} == {"FINISHED"}
    tables = client.search_runs([client.get_experiment_by_name("promptrig-tables").experiment_id])
    (report,) = [run.info.run_id for run in tables if run.info.run_name == "report"]
    assert {"report.html", "claims.csv"} <= {file.path for file in client.list_artifacts(report)}


def test_the_tables_compile(study):
    require_programs("pdflatex")
    folder = study[0] / "results/demo/tables"
    for name in targets(study):
        text = (folder / f"{name}.tex").read_text()
        if name in ("spc_table1", "analogy_examples"):
            # A random model writes random bytes, which only a Unicode engine could set.
            text = text.encode("ascii", "replace").decode()
        (folder / f"copy_{name}.tex").write_text(text)
    body = "".join(rf"\input{{copy_{name}}}\clearpage" for name in targets(study))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (folder / "all.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    log = shell(folder, "pdflatex -halt-on-error all.tex </dev/null")
    assert "Overfull \\hbox" not in log and "Float too large" not in log


def test_a_claim_alone_has_the_verdict_of_its_table(study, monkeypatch):
    root, draft = study
    monkeypatch.chdir(root)
    for claim in paper_claims():
        verdicts = read_page(root / f"results/demo/pages/{claim.table}.json").sheet.verdicts
        (expected,) = (verdict for verdict in verdicts if verdict.claim == claim.name)
        assert claim_target(claim.name, draft.params).verdict() == expected
    assert claim_target("spc_helps_prefix_xsum", draft.params).stages == [
        "train@xsum-prefix_dec_vocab-0",
        "train@xsum-spc_prefix_dec_vocab-0",
    ]


def test_every_table_is_built_though_some_runs_diverge(study, tmp_path, monkeypatch):
    root = shutil.copytree(study[0], tmp_path / "study")
    monkeypatch.setenv("DVC_ROOT", str(root))
    monkeypatch.chdir(root)
    monkeypatch.setattr("promptrig.stages.report.mirror_table", lambda *_: None)
    diverged = re.compile(r"train.*@(qrecc-spc_finetune|gpt2-|any_term-|mrpc-small-spc)")
    diverged_too = re.compile(r"(transfer.*@(sport|qrecc)-finetune|sweep.*@qrecc)")

    def diverge(*_):
        raise Diverged("The loss is not finite at step 1.")

    monkeypatch.setattr("promptrig.training.step.TrainStep.__call__", diverge)
    for name, stage in study[1].stages.items():
        if (
            diverged.match(name)
            or diverged_too.match(name)
            or stage.args.step in ("table", "report")
        ):
            assert run([stage.args.step, f"results/demo/plan/{name}.json"]) == 0, name
    void = {
        "spc_table2": ("spc_finetune", "rouge2"),
        "spc_table4": ("sport/finetune", "politics/rouge2"),
        "analogy_models": ("sa/gpt2", "accuracy"),
    }
    for target, key in void.items():
        assert read_cells(root / f"results/demo/tables/{target}.csv")[key]["value"] == ""
        assert "Training diverged: " in (root / f"results/demo/tables/{target}.md").read_text()
