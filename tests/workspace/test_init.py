from pathlib import Path

import pytest

from promptrig.cli.main import main
from promptrig.config.validate import read_params
from promptrig.plan.build import draw_up
from promptrig.runs.folder import RunFolder
from promptrig.stages.launch import run
from support.checkout import read_cells, set_params

COLUMNS = ["--source", "question", "--target", "rewrite"]


def init(*arguments):
    with pytest.raises(SystemExit) as raised:
        main(["init", *map(str, arguments)])
    return raised.value.code


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--source", "questoin", "--target", "rewrite"], "questoin"),
        (["--source", "question"], "needs --source and --target"),
        ([*COLUMNS, "--metric", "bleu"], "--metric: "),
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
    set_params(project, own_methods=["lora", "spc_lora"], shots=3, epochs=1, overrides=quick)
    assert run(["plan_own"]) == 0
    for name, stage in draw_up(Path("params.yaml"), papers=False).stages.items():
        assert run([stage.args.step, f"results/own/plan/{name}.json"]) == 0
    results = project / "results/own"
    source = RunFolder.open(results / "runs/questions-spc_lora-0-domains/questions-cafe-spc_lora-0")
    moved = RunFolder.open(*results.glob("transfers/*spc_lora*/questions-cafe-to-*"))
    assert moved.record["provenance"]["init_from"] == source.key
    assert moved.record["training"]["examples_seen"] == 2 * 3
    cell = read_cells(results / "tables/questions.csv")["cafe/spc_lora", "r_d_b/rougeL"]
    assert float(cell["value"]) == pytest.approx(moved.metrics["rougeL"], abs=1e-5)
    page = (results / "tables/questions.md").read_text()
    assert r"R\&D \| \<b\>" in page
    assert "no evidence" not in page
    _, claim = (results / "tables/claims.csv").read_text().splitlines()
    assert claim.startswith("questions_spc_lora_helps,inconclusive,in this run only,")
    report = (results / "report.html").read_text()
    assert "SPC improves LoRA on questions." in report and "R&amp;D | &lt;b&gt;" in report
