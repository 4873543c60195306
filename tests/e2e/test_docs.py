"""The docs' links, and their commands and code with a tiny model in place of the real one."""

import re
import site
import subprocess
import sys
import venv
import zipfile

import pytest

from promptrig.runs.folder import RunFolder
from support.checkout import ROOT, blocks, read_cells, set_params, shell, stages_run
from tools.settings import table

RECIPES = ("Add a metric", "Add a method", "Add an auxiliary loss")
# A random model never stops by itself.
QUICK = {"own": {"all": {"max_new_tokens": 4, "epochs": 1, "num_beams": 1}}}


@pytest.fixture
def installed(tmp_path):
    """The `bin` of an environment with the wheel, which borrows only our other libraries."""
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    tops = {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert tops == {"promptrig"}
    methods = zipfile.ZipFile(wheel).read("promptrig/report/templates/methods.md")
    assert methods == (ROOT / "docs/methods.md").read_bytes()
    venv.create(environment := tmp_path / "environment")
    (packages,) = environment.glob("lib/*/site-packages")
    pip = f"'{sys.executable}' -m pip --python environment/bin/python"
    shell(tmp_path, f"{pip} install --no-deps --no-index '{wheel}'")
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    return environment / "bin"


@pytest.mark.slow
def test_from_a_csv_to_a_table_with_the_wheel(installed, questions, tiny_bart, tmp_path):
    commands = blocks("own-data.md", "sh", "Compare the methods", "Use a model")
    script = "\n".join(commands).replace("facebook/bart-base", str(tiny_bart))
    assert "--trials 5 --seeds 3" in script
    script = script.replace("--trials 5 --seeds 3", "--trials 2 --seeds 1")
    start, rest = script.split("cd study\n")
    # DVC's own script is in our environment, behind the wheel's.
    path = f"{installed}:{sys.prefix}/bin"
    where = shell(tmp_path, "python -c 'import promptrig; print(promptrig)'", bin_folder=path)
    assert str(installed.parent) in where
    shell(tmp_path, start, bin_folder=path)
    # A random model has no best learning rate, so a range would widen to its limit.
    search = {"trials": 2, "space": {"learning_rate": [0.001, 0.01]}}
    set_params(study := tmp_path / "study", overrides=QUICK, search=search)
    shell(study, rest, bin_folder=path)
    rows = {row for row, _ in read_cells(study / "results/own/tables/questions.csv")}
    methods = {"finetune", "lora", "spc_lora", "prompt_vocab", "spc_prompt_vocab"}
    assert rows == methods | {"untuned", "copy_source"}
    assert "SPC improves LoRA on questions." in (study / "results/own/report.html").read_text()
    assert "<h2>What to ship?" in (study / "results/own/report.html").read_text()
    assert len((study / "results/own/tables/questions_search.csv").read_text().splitlines()) >= 11
    assert (study / "adapter/adapter_model.safetensors").exists()
    assert RunFolder.open(study / "my-prompt").spec.loss
    assert shell(study, "git ls-files data") == "data/questions.csv.dvc\n"

    (lora,) = installed.parent.glob("lib/*/site-packages/promptrig/methods/adapters.py")
    lora.write_text(lora.read_text().replace("lora_alpha=2 *", "lora_alpha=4 *"))
    again = stages_run(shell(study, "dvc repro", bin_folder=path))
    assert {name for name in again if name.startswith("train_own@")} == {
        "train_own@questions-lora-0",
        "train_own@questions-spc_lora-0",
    }
    with (study / "data/questions.csv").open("a") as stream:
        stream.write("Is it new?,,Is the row new?,9999,Café\n")
    assert "prepare_own@questions" in stages_run(
        shell(study, "dvc repro prepare_own", bin_folder=path)
    )


@pytest.mark.slow
def test_the_recipes_extend_a_workspace_of_the_wheel(installed, questions, tiny_bart, tmp_path):
    def repro():
        ran = stages_run(shell(study, "dvc repro", bin_folder=path))
        return {name.partition("@")[2] for name in ran if name.startswith(("train", "untuned"))}

    path, study = f"{installed}:{sys.prefix}/bin", tmp_path / "study"
    columns = f"--source question --target rewrite --model {tiny_bart} --no-probe --trials 1"
    shell(tmp_path, f"promptrig init study --data {questions} {columns}", bin_folder=path)
    set_params(study, own_methods=["lora"], overrides=QUICK)
    assert repro() == {"questions", "questions-lora-0"}

    (study / "plugins").mkdir()
    for code in blocks("extending.md", "python", *RECIPES):
        (study / code.partition("\n")[0].removeprefix("# ")).write_text(code)
    search = {"trials": 1, "overrides": {"own": {"norms": {"norm_biases": [False]}}}}
    set_params(study, own_methods=["lora", "norms"], search=search)
    assert repro() == {"questions-norms-0"}
    run = RunFolder.open(study / "results/own/runs/questions-norms-0")
    # Two norms in each of 2 encoder layers, three in each of 3 decoder layers, and one a side.
    assert run.record.parameters.trainable == (2 * 2 + 3 * 3 + 2) * 32
    assert run.record.searched["norm_biases"] is False
    printed = shell(
        study, f"promptrig compare norms lora; promptrig export {run.path} out", bin_folder=path
    )
    assert "norms - lora" in printed and (study / "out/model.safetensors").exists()


def test_every_link_has_a_target():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)$", page.read_text())
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"


@pytest.mark.slow
def test_a_clone_of_a_half_run_workspace_goes_on(questions, tiny_bart, tmp_path):
    share, fetch = blocks("clusters.md", "sh", "Sharing results in a team")
    columns = f"--source question --target rewrite --model {tiny_bart} --no-probe"
    shell(
        tmp_path, f"git init -q --bare origin && promptrig init study --data {questions} {columns}"
    )
    set_params(study := tmp_path / "study", own_methods=["lora"], overrides=QUICK)
    # An edit to the data outlasts an experiment, and reaches the clone.
    with (data := study / "data/questions.csv").open("a") as stream:
        stream.write("Is it new?,,Is the row new?,9999,Café\n")
    shell(study, "dvc exp run untuned_own")
    assert "Is it new?" in data.read_text() and data.stat().st_mode & 0o200
    shell(study, "git remote add origin ../origin && git config push.default current")
    shell(study, share.replace("/shared/dvc", str(tmp_path / "remote")))
    shell(tmp_path, "git clone -q origin clone")
    shell(clone := tmp_path / "clone", fetch)
    assert (clone / "data/questions.csv").read_bytes() == data.read_bytes()
    untuned = "results/own/runs/questions-untuned-0/run.json"
    assert (clone / untuned).read_bytes() == (study / untuned).read_bytes()
    assert (clone / "results/own/tables/questions.md").exists()


def test_the_table_of_settings_is_current():
    assert table() in (ROOT / "docs/settings.md").read_text(), "Run `python -m tools.settings`."
