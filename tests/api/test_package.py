"""The package's names, and the code of its page in the docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import promptrig
from support.engine import SOURCES, TARGETS, backbone, prepare, run, spec_of

PAGE = Path(__file__).parents[2] / "docs" / "api.md"


def test_importing_the_package_imports_nothing_else_of_weight():
    code = "import sys, promptrig; print(*{'torch', 'numpy', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_every_name_loads_and_is_documented():
    for name in promptrig.__all__:
        assert callable(getattr(promptrig, name))
        assert name in PAGE.read_text()
    assert not hasattr(promptrig, "add_promt")


def test_the_pages_code_runs(project, capsys):
    data = prepare(project / "data", list(zip(SOURCES, TARGETS, strict=True)))
    run(spec_of("bart", "lora"), data, project / "my-run")
    code = "".join(re.findall("```python(.*?)```", PAGE.read_text(), re.DOTALL))

    code = code.replace("distilbert/distilgpt2", str(backbone("gpt2")))
    exec(code.replace("facebook/bart-base", str(backbone("bart"))), {})
    printed = capsys.readouterr().out.split("\n")
    for promised in re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE):
        assert promised in printed
    assert (project / "my-export" / "adapter_model.safetensors").exists()


def test_one_text_is_not_taken_for_a_list_of_letters(project):
    run(spec_of("t5", "untuned"), prepare(project / "data", [("a", "b")]), project / "run")
    for function in (promptrig.load_run("run").generate, promptrig.mine_analogies):
        with pytest.raises(promptrig.UserError, match="list"):
            function("one text")
