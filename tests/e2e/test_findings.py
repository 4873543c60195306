"""tools/findings on tiny models: a study that stops, moves to another machine, and ends."""

import csv
import json
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml

from promptrig.runs.folder import RunFolder
from promptrig.stages import launch
from support.checkout import IDENTITY, ROOT, shell
from tools.findings import results, training
from tools.findings.__main__ import main

pytestmark = pytest.mark.slow

SAMPLE = ROOT / "pipeline/promptrig/data/sample"
PROMPT, MASKING, _, TRANSFER = (
    claim["name"]
    for claim in yaml.safe_load((ROOT / "docs/findings/study.yaml").read_text())["claims"]
)
SHORT = {"precision": "fp32", "max_source_length": 16, "max_target_length": 6, "prompt_length": 2}


@pytest.fixture
def folder(project, tiny_overrides, monkeypatch):
    """The project's own declaration, at the size of a test."""
    declared = yaml.safe_load((ROOT / "docs/findings/study.yaml").read_text())
    sizes = {"train_rows": 8, "validation_rows": 4, "test_rows": 6}
    for claim in declared["claims"]:
        claim["seeds"] = 2
        claim["params"] |= {
            "profile": "small",
            "domain_corpus": "xsum",
            "shots": 4,
            "search": {"trials": 1},
            "data_overrides": {
                **dict.fromkeys(("qrecc", "domains"), sizes),
                "analogy": sizes | {"sentence_rows": 6},
            },
            "overrides": {
                scope: {"all": tiny_overrides[scope]["all"] | SHORT} for scope in ("spc", "analogy")
            },
        }
    (folder := project / "findings").mkdir()
    (folder / "study.yaml").write_text(yaml.safe_dump(declared))
    shutil.copy(ROOT / "docs/findings/README.md", folder)
    for name, value in IDENTITY.items():
        monkeypatch.setenv(name, value)
    shell(folder, "git init -q && git add -A && git commit -qm declare")
    return folder


@pytest.fixture
def stages(monkeypatch):
    """The names of the stages that ran. They run in this process, which spares their imports."""
    ran = []

    def call(command, cwd, env, **_):
        ran.append(env["DVC_STAGE"])
        with monkeypatch.context() as patch:
            patch.chdir(cwd)
            patch.setattr(launch, "interrupts_as_stops", nullcontext)
            patch.setattr(launch.stopping, "on_signals", nullcontext)
            return launch.run(command[-2:])

    monkeypatch.setattr(training, "subprocess", SimpleNamespace(call=call))
    return ran


def study(folder, *options, data=SAMPLE):
    return main([str(data), "--folder", str(folder), "--jobs", "1", *options])


def verdicts(folder):
    with (folder / "claims.csv").open(newline="") as stream:
        return {line["claim"]: line for line in csv.DictReader(stream)}


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_the_command_commits_scores_without_text(folder, project):
    assert study(folder, "--claims", PROMPT, "--commit", "--jobs", "2") == 0
    assert not shell(folder, "git status --porcelain")
    assert f"Record seed-01 of {PROMPT}" in shell(folder, "git log")
    found = verdicts(folder)
    assert (found[PROMPT]["seeds"], found[PROMPT]["confidence"]) == ("0 1", "98.75")
    assert found[MASKING]["verdict"] == "no evidence"

    kept = "".join(path.read_text() for path in (folder / PROMPT).iterdir())
    runs = list(map(RunFolder.open, project.glob(".promptrig/findings/*/results/small/runs/*")))
    assert [run.record.provenance.threads for run in runs] == [1] * 4
    assert not any(row["reference"] in kept for run in runs for row in run.predictions())


def test_every_claim_gets_a_verdict_and_another_machine_continues(folder, project, stages):
    assert study(folder) == 0
    whole = verdicts(folder)
    # Random models fail, so each claim has its effect and no evidence.
    found = {(line["verdict"], line["effect"]) for line in whole.values()}
    assert found == {("no evidence", "0.0")}
    transfers = json.loads((folder / TRANSFER / "seed-00.json").read_text())["runs"]
    pairs = {
        (run["record"]["config"].get("source_task"), run["record"]["config"]["task"])
        for run in transfers
    }
    assert pairs == {
        (None, "business"),
        (None, "sport"),
        ("business", "sport"),
        ("sport", "business"),
    }

    shutil.rmtree(project / ".promptrig/findings")
    (folder / PROMPT / "seed-01.json").unlink()
    stages.clear()
    assert study(folder, "--claims", MASKING) == 0
    assert (verdicts(folder)[PROMPT]["effect"], stages) == ("", [])
    assert study(folder) == 0
    assert stages == [
        "prepare@qrecc",
        "train@qrecc-prompt_vocab-1",
        "train@qrecc-spc_prompt_vocab-1",
    ]
    assert verdicts(folder) == whole


def test_an_effect_is_followed_by_a_control_on_one_machine(folder, stages, monkeypatch):
    assert study(folder, "--claims", PROMPT) == 0
    assert "was not run, since there is no effect" in (folder / "README.md").read_text()
    edit(folder / PROMPT / "seed-01.json", '"device":"', '"device":"Another ')
    monkeypatch.setattr(results.Finding, "needs_control", True)
    assert study(folder, "--claims", PROMPT) == 0
    runs = json.loads((folder / PROMPT / "control-01.json").read_text())["runs"]
    assert [run["record"]["config"].get("spc_shuffled") for run in runs] == [None, None, True]
    assert len({run["record"]["provenance"]["device"] for run in runs}) == 1
    assert len({run["record"]["config"]["learning_rate"] for run in runs[1:]}) == 1
    assert "Shuffled SPC minus no SPC" in (folder / "README.md").read_text()


def test_a_pilot_tests_nothing_and_only_a_committed_declaration_runs(
    folder, project, stages, capsys
):
    edit(folder / "study.yaml", "seeds: 2", "seeds: 3")
    assert study(folder) == 2
    assert "before any test score is seen" in capsys.readouterr().err
    assert study(folder, "--claims", PROMPT, "--pilot") == 0
    assert "With 3 seeds" in capsys.readouterr().out
    assert len(list(project.glob(".promptrig/findings/*/results/small/pilots/*"))) == 6
    assert not list(project.glob(".promptrig/findings/**/predictions*"))


def test_other_data_and_a_changed_declaration_are_refused(folder, project, stages, capsys):
    assert study(folder, "--claims", PROMPT) == 0
    (folder / PROMPT / "seed-01.json").unlink()
    other = shutil.copytree(SAMPLE / "qrecc", project / "other/qrecc")
    edit(other / "qrecc_test.json", "the", "a")
    assert study(folder, "--claims", PROMPT, data=other.parent) == 2
    assert "not the data that" in capsys.readouterr().err
    edit(folder / "study.yaml", "seeds: 2", "seeds: 3")
    shell(folder, "git commit -qam 'More seeds'")
    assert study(folder) == 2
    assert "study.yaml has changed since" in capsys.readouterr().err
