import errno
import os
import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo

from promptrig.cli.main import main
from promptrig.config.validate import edit_params, read_params
from promptrig.errors import UserError
from promptrig.plan.build import draw_up
from promptrig.runs.folder import RunFolder
from promptrig.stages.launch import run
from promptrig.workspace.upgrade import upgrade_workspace
from support.checkout import read_cells, set_params, shell
from support.engine import backbone

COLUMNS = ["--source", "question", "--target", "rewrite"]


def init(*arguments):
    with pytest.raises(SystemExit) as raised:
        main(["init", *map(str, arguments), "--no-probe"])
    return raised.value.code


def run_every_stage():
    assert run(["plan_own"]) == 0
    for name, stage in draw_up(Path("params.yaml"), papers=False).stages.items():
        assert run([stage.args.step, f"results/own/plan/{name}.json"]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--source", "questoin", "--target", "rewrite"], "questoin"),
        (["--source", "question"], "needs --source and --target"),
        ([*COLUMNS, "--metric", "meteor"], "--metric: "),
        ([*COLUMNS, "--group", "none"], "none"),
    ],
)
def test_a_mistake_leaves_nothing_behind(questions, tmp_path, capsys, arguments, message):
    assert init(tmp_path / "study", "--data", questions, *arguments) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


def test_a_workspace_is_never_overwritten(project, capsys):
    assert init(project) == 0
    assert "train_own@sample-spc_lora-0" in draw_up(project / "params.yaml", papers=False).stages
    (project / "params.yaml").write_text("mine")
    assert init(project) == 2
    assert (project / "params.yaml").read_text() == "mine"


@pytest.mark.parametrize("place", ["data/raw/q.csv", "q.csv"])
def test_git_gets_the_pointer_to_the_data_and_never_the_data(project, questions, tiny_bart, place):
    shell(project, "git init -q && echo data/ > .gitignore && mkdir -p study/data/raw")
    data = shutil.copy(questions, project / "study" / place)
    assert init(project / "study", "--data", data, *COLUMNS, "--model", tiny_bart) == 0
    added = shell(project / "study", "git add --all . && git ls-files").split()
    assert f"{place}.dvc" in added and place not in added


def test_odd_names_stay_text(project):
    (data := project / "2024 $(x) data.csv").write_text(
        "no,a: #b\n" + "".join(f"in {n},out {n}\n" for n in range(30))
    )
    assert init(project, "--data", data, "--source", "no", "--target", "a: #b") == 0
    task = read_params(project / "params.yaml")[0].own_tasks["my_task"]
    assert (task.file, task.source, task.target) == (data.name, ("no",), "a: #b")


def test_domains_get_a_grid_of_transfers(project, questions, tiny_bart):
    assert (
        init(project, "--data", questions, *COLUMNS, "--domain", "desk", "--model", tiny_bart) == 0
    )
    quick = {"own": {"all": {"max_new_tokens": 4, "transfer_steps": 2}}}
    methods = ["few_shot", "lora", "spc_lora"]
    set_params(project, own_methods=methods, shots=3, epochs=1, overrides=quick)
    run_every_stage()
    results = project / "results/own"
    source = RunFolder.open(results / "runs/questions-spc_lora-0-domains/questions-cafe-spc_lora-0")
    moved = RunFolder.open(*results.glob("transfers/*spc_lora*/questions-cafe-to-*"))
    assert moved.record.provenance.init_from == source.key
    assert moved.record.training.examples_seen == 2 * 3
    cell = read_cells(results / "tables/questions.csv")["cafe/spc_lora", "r_d_b/rougeL"]
    assert float(cell["value"]) == pytest.approx(moved.record.metrics["rougeL"], abs=1e-5)
    page = (results / "tables/questions.md").read_text()
    assert r"R\&D \| \<b\>" in page
    _, claim = (results / "tables/claims.csv").read_text().splitlines()
    assert claim.startswith(
        "questions_spc_lora_helps,no evidence,,"
    )  # A random model learns nothing.
    report = (results / "report.html").read_text()
    assert "SPC improves LoRA on questions." in report and "R&amp;D | &lt;b&gt;" in report
    with Repo(str(project)) as repo:
        plots = repo.plots.show()["workspace"]
    shown = {name: plot["data"] for name, plot in plots["sources"]["data"].items()}
    scores = {
        row["method"]: row["score"] for row in shown["results/own/plots/scores/questions.csv"]
    }
    lora = RunFolder.open(results / "runs/questions-lora-0")
    assert float(scores["lora"]) == pytest.approx(lora.record.metrics["rouge2"], abs=1e-5)
    first = shown["results/own/plots/curves/questions.csv"][0]
    loss = lora.history()[0]["validation_cross_entropy"]
    assert float(first["lora"]) == pytest.approx(loss, abs=1e-5) and first["few_shot"] == "NaN"


@pytest.mark.parametrize(
    ("kind", "arguments", "added"),
    [
        ("bart", COLUMNS, False),
        ("gpt2", COLUMNS, True),
        ("bart", ["--template", "Rewrite: {question}", "--target", "rewrite"], True),
    ],
)
def test_few_shot_joins_for_a_template_or_a_decoder(project, questions, kind, arguments, added):
    assert init(project, "--data", questions, *arguments, "--model", backbone(kind)) == 0
    stages = draw_up(project / "params.yaml", papers=False).stages
    assert ("train_own@questions-few_shot-0" in stages) == added
    assert "train_own@questions-lora-0" in stages


def test_few_shot_gets_no_more_examples_than_a_small_file_has(project):
    (data := project / "few.csv").write_text(
        "a,b\n" + "".join(f"in {n},out {n}\n" for n in range(15))
    )
    options = ["--source", "a", "--target", "b", "--model", backbone("gpt2"), "--trials", 2]
    assert init(project, "--data", data, *options) == 0
    quick = {"own": {"all": {"max_new_tokens": 4}}}
    set_params(project, own_methods=["few_shot"], overrides=quick)
    run_every_stage()
    folder = RunFolder.open(project / "results/own/runs/few-few_shot-0")
    rows = (project / "results/own/data/own/few/train.jsonl").read_text().splitlines()
    assert folder.spec.shots == len(rows) < 16
    assert "Few-shot" in (project / "results/own/report.html").read_text()


def kinds_of_stage(project):
    """DVC and the plan must agree on them."""
    with Repo(str(project)) as repo:
        names = {stage.name for stage in repo.index.stages if not stage.is_data_source}
    assert names == {"plan", *draw_up(project / "params.yaml", papers=False).stages}
    return {name.partition("@")[0] for name in names}


def test_editing_params_is_enough_to_search(project, questions, tiny_bart):
    assert init(project, "--data", questions, *COLUMNS, "--model", tiny_bart) == 0
    set_params(project, search={"trials": 2})
    assert "search_own" in kinds_of_stage(project) and upgrade_workspace(project) == []


def test_domain_stages_come_when_an_edit_needs_them(project, questions, tiny_bart):
    assert init(project, "--data", questions, *COLUMNS, "--model", tiny_bart) == 0
    usual, added = kinds_of_stage(project), {"train_own_domains", "transfer_own_domains"}
    plain = (project / "dvc.yaml").read_text()
    assert upgrade_workspace(project, domains=True) and kinds_of_stage(project) - usual == added
    (project / "dvc.yaml").write_text(plain)
    with edit_params(project / "params.yaml") as params:
        params["own_tasks"]["questions"]["domain"] = "desk"
    with pytest.raises(UserError, match=r"`promptrig upgrade` adds them, or .* --domains`"):
        kinds_of_stage(project)
    assert upgrade_workspace(project) and kinds_of_stage(project) - usual == added


@pytest.mark.slow
def test_a_diverged_method_is_a_marked_row_beside_the_others(project, questions, tiny_bart):
    assert init(project, "--data", questions, *COLUMNS, "--model", tiny_bart, "--trials", 2) == 0
    overrides = {"own": {"all": {"max_new_tokens": 4}, "finetune": {"learning_rate": 1e30}}}
    stated = {"own": {"lora": {"learning_rate": [0.01]}}}
    search = {"trials": 2, "overrides": stated}
    set_params(
        project, own_methods=["finetune", "lora"], epochs=1, overrides=overrides, search=search
    )
    run_every_stage()
    tables = project / "results/own/tables"
    cells = read_cells(tables / "questions.csv")
    assert cells["finetune", "rougeL"]["value"] == "" != cells["lora", "rougeL"]["value"]
    row = next(each for each in (tables / "questions.md").open() if each.startswith("| Finetune"))
    assert row.count("diverged (c)") == 2
    assert (
        (tables / "recommendations.csv").read_text().splitlines()[1].startswith("questions,,none,")
    )


@pytest.mark.parametrize("full_at", ["questions.csv", "params.yaml"])
def test_a_full_disk_leaves_no_half_workspace(questions, tmp_path, monkeypatch, capsys, full_at):
    def copy(source, to, copyfile=shutil.copyfile):
        if to.name != full_at:
            return copyfile(source, to)
        to.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (study := tmp_path / "study").mkdir()
    (study / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", copy)
        assert init(study, "--data", questions, *COLUMNS) == 2
    assert capsys.readouterr().err.count(f"Error: Cannot write {study}: No space left") == 1
    assert [path.name for path in study.iterdir()] == ["notes.txt"]
    assert init(study, "--data", questions, *COLUMNS) == 0
    assert (study / "data/questions.csv").read_bytes() == questions.read_bytes()


@pytest.mark.parametrize(("name", "warned"), [("étude", True), ("my study", False)])
def test_a_path_that_breaks_temporary_experiments_is_named(tmp_path, capsys, name, warned):
    assert init(tmp_path / name) == 0
    assert ("`exp run --temp`" in capsys.readouterr().err) == warned
