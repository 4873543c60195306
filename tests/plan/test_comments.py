"""Editing params.yaml leaves its comments where they were."""

import shutil

import pytest
import yaml
from dvc.utils.hydra import apply_overrides

from promptrig.config.validate import edit_params
from support.checkout import ROOT

ODD = """\
# First.
shared: &shared
  # In an anchor.
  epochs: 2
again: *shared
template: |
  # No comment.

  {question}
quoted: "one
  # two"
# A list.
methods:
# Its item.
- lora  # Beside it.
empty: {}  # Beside this.

# Last.
"""


@pytest.mark.parametrize("name", ["params.yaml", "pipeline/promptrig/workspace/params.yaml"])
def test_a_file_that_nobody_edits_stays_as_it_is(name, tmp_path):
    (path := tmp_path / "edited.yaml").write_text(text := (ROOT / name).read_text())
    with edit_params(path):
        pass
    assert path.read_text() == text


def test_comments_keep_their_places_and_values_their_text(tmp_path):
    (path := tmp_path / "params.yaml").write_text(ODD)
    with edit_params(path) as params:
        params["methods"].insert(1, "finetune")
        params["empty"]["key"] = 1
    edited = {"methods": ["lora", "finetune"], "empty": {"key": 1}}
    assert yaml.safe_load(text := path.read_text()) == yaml.safe_load(ODD) | edited
    assert text.startswith("# First.\nshared: &shared\n  # In an anchor.\n  epochs: 2\n")
    assert "# A list.\nmethods:\n# Its item.\n- lora  # Beside it.\n" in text
    assert "# Beside this.\n" in text and text.endswith("\n\n# Last.\n")


@pytest.mark.parametrize("file", ["params.yaml", "pipeline/promptrig/workspace/params.yaml"])
def test_the_comments_survive_experiments(file, tmp_path):
    def comments(path):
        return [line.strip() for line in path.read_text().splitlines() if "#" in line]

    params = shutil.copy(ROOT / file, tmp_path / "params.yaml")
    lists = ["seeds=[0,1]", "own_methods=[lora]", "claims=[a]", "slurm.setup=[b]"]
    nested = ["++search.space.warmup=[0,0.1]", "++overrides.own.all.epochs=2"]
    for changes in (["epochs=1"], lists, nested, ["epochs=2"], lists, nested):
        apply_overrides(params, changes)
    assert comments(params) == comments(ROOT / file)
