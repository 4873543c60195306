import io
import sys
from types import SimpleNamespace

import pytest

from promptrig.cli.main import main
from support.commands import COLUMNS, QUICK, ROWS, write_csv


@pytest.fixture
def command(project, capsys, monkeypatch):
    write_csv(project / "data.csv", ROWS)

    def call(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return call


@pytest.fixture
def train(command, tiny_bart):
    """A later flag wins over an earlier one."""
    usual = ("--method", "spc_prompt_vocab", "--out", "run", "--model", tiny_bart, *QUICK)

    def call(*flags, file="data.csv", columns=COLUMNS):
        return command("train", file, *columns, *usual, *flags)

    return call


@pytest.fixture
def echo(monkeypatch):
    """A model that answers with its source's tokens. All around it is real."""
    monkeypatch.setattr(
        "promptrig.runs.model.generate", lambda _, sources, __: [each.tolist() for each in sources]
    )
